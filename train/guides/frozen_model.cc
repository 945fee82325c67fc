#include "train/guides/frozen_model.h"

#include <algorithm>
#include <memory>

#include "backprop/objectives/reply_loss.h"
#include "util/error.h"

namespace lapidary {
namespace {

// [scored, columns]
Matrix ComputeFrozenRows(Context& context, const Model& model, const Batch& batch,
                         std::optional<double> temperature) {
  const ForwardPass pass = model.Forward(context, batch, Keep::kNothing);
  if (!temperature) return pass.hidden();
  const Matrix losses = TokenLosses(context, model, pass, *temperature);
  return Matrix::Dense(losses.data, losses.dtype, losses.cols, 1);
}

}  // namespace

void AttachFrozenRows(Context& context, const Model& model, const Packing& packing,
                      std::optional<double> temperature, std::span<Example> examples) {
  const auto attach = [&](const Batch& batch) {
    const Arena::Scope scope(context.arena());
    const Matrix rows = ComputeFrozenRows(context, model, batch, temperature);
    const HostMatrix copy(temperature ? DType::kF32 : rows.dtype, rows.rows, rows.cols);
    context.Download(rows, copy.view());
    const auto start_of = [&](size_t example) {
      return reinterpret_cast<const char*>(copy.view().Address(batch.target_offsets[example], 0));
    };
    for (size_t index = 0; index < batch.guidance.size(); ++index) {
      examples[batch.first_example + index].guidance.frozen_rows.assign(start_of(index),
                                                                        start_of(index + 1));
    }
  };
  packing.Pack(std::ssize(examples), [&](int64_t index) { return examples[index]; }, attach);
}

FrozenModel::FrozenModel(Backend& backend, DType dtype, const ModelSource& source, int64_t longest,
                         std::optional<double> temperature)
    : packing_{.max_tokens = std::max(longest, backend.Traits().micro_batch_tokens),
               .share_prefix = true,
               .share_prompts = true},
      temperature_(temperature),
      loaded_(backend, dtype, source,
              {.max_positions = longest,
               .dry_run =
                   [&](Context& context, const Model& planned) {
                     for (const DType arithmetic : {dtype, ForValidation(dtype)}) {
                       const Arena::Scope scope(context.arena());
                       const Context::Multiplying multiplying(context, arithmetic);
                       ComputeFrozenRows(context, planned, packing_.Largest(), temperature);
                     }
                   },
               .remedy = Format("lower --seq-len, or compress a teacher with --teacher-dtype")}) {}

void FrozenModel::Attach(DType arithmetic, std::span<Example> examples) {
  const Context::Multiplying multiplying(loaded_.context, arithmetic);
  AttachFrozenRows(loaded_.context, loaded_.model, packing_, temperature_, examples);
}

RowSource MakeReference(const GuideInputs& inputs, const std::optional<ModelSource>& source,
                        int64_t longest, double temperature) {
  if (!source) {
    return [temperature](const Learner& learner, DType arithmetic, std::span<Example> examples) {
      const Context::Multiplying multiplying(learner.context(), arithmetic);
      AttachFrozenRows(learner.context(), learner.model().WithoutAdapters(),
                       learner.shape().ForObjective(), temperature, examples);
    };
  }
  const auto model =
      std::make_shared<FrozenModel>(inputs.backend, inputs.dtype, *source, longest, temperature);
  return [model](const Learner& /*learner*/, DType arithmetic, std::span<Example> examples) {
    model->Attach(arithmetic, examples);
  };
}

int64_t CountSharedIds(const ModelConfig& config, const std::optional<Tokenizer>& tokenizer,
                       const ModelSource& other, std::string_view option) {
  const std::string name = WithOptionsSpelt(option);
  Require<UsageError>(!other.config.classifier.present(), "{} is a classifier, and writes no text",
                      name);
  const int64_t rows = std::min(config.vocab_size, other.config.vocab_size);
  if (!tokenizer) return rows;  // The data is all ids.
  const Tokenizer theirs = Tokenizer::Load(other.tokenizer_folder());
  const int64_t shared = std::min({rows, tokenizer->vocab_size(), theirs.vocab_size()});
  if (theirs.fingerprint() == tokenizer->fingerprint()) return shared;
  const std::string remedy = Format(
      "To learn from a model with another tokenizer, write its replies with lapidary predict, and "
      "fine-tune on those");
  std::string words;
  for (int32_t id = 0; id < shared; ++id) {
    if (tokenizer->IsAdded(id) && theirs.IsAdded(id)) continue;  // Releases rename spare ones.
    const std::string spelling = tokenizer->Spelling(id);
    Require<UsageError>(spelling == theirs.Spelling(id),
                        "{} has another tokenizer, in which id {} is another token. {}", name, id,
                        remedy);
    if (std::ranges::all_of(spelling, [](char byte) { return byte >= ' ' && byte <= '~'; }))
      words += spelling;
  }
  Require<UsageError>(tokenizer->Encode(words) == theirs.Encode(words),
                      "{} has another tokenizer, which has the same tokens but splits text "
                      "differently. {}",
                      name, remedy);
  return shared;
}

}  // namespace lapidary
