#include "train/run/tuned_rows.h"

#include <algorithm>
#include <set>

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "backprop/formats/stored_table.h"
#include "train/run/unseen_tokens.h"
#include "util/error.h"
#include "util/integer.h"
#include "util/io/json.h"
#include "util/log.h"

namespace lapidary {
namespace {

// The tables in a model's files, by the names of their parameters.
class SourceTables {
 public:
  explicit SourceTables(const ModelSource& source)
      : source_(source), base_(OpenHfWeights(source.base_config, source.base.folder)) {
    if (!source.adapter.empty()) adapter_ = OpenPeftTables(source.adapter, source.base_config);
  }

  std::vector<std::string_view> names() const {
    if (source_.config.tied_head) return {"embedding"};
    return {"embedding", "head"};
  }
  StoredTable OfBase(std::string_view name) { return Find(base_, name); }
  // The adapter's, if it has whole tables.
  StoredTable InUse(std::string_view name) {
    return Find(IsReplaced(name) ? adapter_ : base_, name);
  }
  bool IsReplaced(std::string_view name) {
    return adapter_.tensors().contains(HfTensorName(source_.config, name));
  }

 private:
  StoredTable Find(StoredTensors& stored, std::string_view name) const {
    const bool is_base = &stored == &base_;
    const ModelConfig& config = is_base ? source_.base_config : source_.config;
    const std::string tensor = HfTensorName(config, name);
    const auto found = stored.tensors().find(tensor);
    Require(found != stored.tensors().end() && found->second.matrix.rows == config.vocab_size &&
                found->second.matrix.cols == config.width,
            "{}: the weights lack a tensor {} of [{}, {}], which {} calls for",
            (is_base ? source_.base.folder : source_.adapter).string(), tensor, config.vocab_size,
            config.width, kConfigFile);
    return StoredTable(found->second);
  }

  const ModelSource& source_;
  StoredTensors base_;
  StoredTensors adapter_;
};

// Data of ids needs none, and may be ids because the model's cannot be read.
std::optional<Tokenizer> FindTokenizer(const ModelSource& source, const TextCodec& codec) {
  try {
    return codec.tokenizer ? *codec.tokenizer : Tokenizer::Load(source.tokenizer_folder());
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Tokens of plain text from all over the vocabulary, whose rows are taken to be trained.
std::vector<int32_t> SampleOrdinaryIds(const std::optional<Tokenizer>& tokenizer, int64_t rows) {
  constexpr int64_t kSampled = 1024;
  if (tokenizer) rows = std::min(rows, tokenizer->vocab_size());
  std::vector<int32_t> ids;
  for (int32_t id = 0; id < rows; id += static_cast<int32_t>(DivideRoundingUp(rows, kSampled))) {
    if (!tokenizer || !tokenizer->IsAdded(id)) ids.push_back(id);
  }
  return ids;
}

// A template's tags are added tokens. An ordinary token that the base never learned is too rare to
// matter, and has pieces that say the same.
std::set<int32_t> FindUntrained(SourceTables& tables, const ModelSource& source,
                                const std::optional<Tokenizer>& tokenizer,
                                std::span<const int32_t> used_ids) {
  const ModelConfig& base = source.base_config;
  std::vector<int32_t> candidates;
  for (const int32_t id : used_ids) {
    if (tokenizer && tokenizer->IsAdded(id) && id < base.vocab_size) candidates.push_back(id);
  }
  std::set<int32_t> untrained;
  if (candidates.empty()) return untrained;
  // A model that was pretrained here lists the tokens that its text lacked.
  for (const int32_t id : ReadUnseenIds(source.base.folder)) {
    if (std::ranges::count(candidates, id) > 0) untrained.insert(id);
  }
  const std::vector<int32_t> ordinary = SampleOrdinaryIds(tokenizer, base.vocab_size);
  for (const std::string_view name : tables.names()) {
    for (const int32_t id :
         tables.OfBase(name).FindUntrained(candidates, ordinary, base.initializer_range))
      untrained.insert(id);
  }
  return untrained;
}

std::string ListSpellings(std::span<const int32_t> ids, const Tokenizer& tokenizer) {
  constexpr size_t kMostListed = 12;
  std::string list;
  for (const int32_t id : ids.first(std::min(ids.size(), kMostListed)))
    list += ' ' + Excerpt(tokenizer.Spelling(id));
  return ids.size() > kMostListed ? Format("{} and {} more", list, ids.size() - kMostListed) : list;
}

// The values that the rows of one table start with.
class FirstValues {
 public:
  FirstValues(SourceTables& tables, std::string_view name, const TextCodec& codec)
      : codec_(codec),
        base_(tables.OfBase(name)),
        in_use_(tables.InUse(name)),
        mean_(base_.MeanOf(SampleOrdinaryIds(codec.tokenizer, base_.rows()))) {}

  void Upload(Context& context, int32_t id, const Matrix& row) const {
    context.Upload(ViewAs(Of(id), 1, row.cols), row);
  }

 private:
  std::vector<float> Of(int32_t id) const {
    const auto added = codec_.added_tokens.find(id);
    if (added != codec_.added_tokens.end() && !added->second.empty()) return OfNew(added->second);
    // A row that only looks untrained loses nothing by starting as it is.
    if (id < in_use_.rows()) return in_use_.Row(id);
    return id < base_.rows() ? base_.Row(id) : mean_;
  }

  // The mean keeps a new token's probability small, where a random row could swamp the softmax. The
  // pieces that used to spell it give it a meaning, and tell it from other new ones.
  std::vector<float> OfNew(std::vector<int32_t> pieces) const {
    std::erase_if(pieces, [&](int32_t id) { return id >= base_.rows(); });
    if (pieces.empty()) return mean_;
    std::vector<float> row = base_.MeanOf(pieces);
    for (size_t col = 0; col < row.size(); ++col) row[col] = (mean_[col] + row[col]) / 2;
    return row;
  }

  const TextCodec& codec_;
  StoredTable base_;
  StoredTable in_use_;
  std::vector<float> mean_;  // Of ordinary rows.
};

}  // namespace

int64_t TunedVocabSize(const ModelSource& source, const TextCodec& codec) {
  int64_t size = std::max(source.base_config.vocab_size, source.config.vocab_size);
  for (const auto& [id, pieces] : codec.added_tokens) size = std::max(size, int64_t{id} + 1);
  return size;
}

LoraConfig WithTrainableRows(LoraConfig lora, const ModelSource& source, const TextCodec& codec,
                             std::span<const int32_t> used_ids) {
  SourceTables tables(source);
  std::set<int32_t> wanted;
  for (const auto& [id, pieces] : codec.added_tokens) wanted.insert(id);
  // PEFT draws any row past the base's afresh, unless the adapter has it.
  const int64_t vocab_size = TunedVocabSize(source, codec);
  for (auto id = static_cast<int32_t>(source.base_config.vocab_size); id < vocab_size; ++id)
    wanted.insert(id);
  // The result stores no whole table, so it must have every row in which one differed.
  for (const std::string_view name : tables.names()) {
    if (!tables.IsReplaced(name)) continue;
    for (const int32_t id : tables.InUse(name).FindChanged(tables.OfBase(name))) wanted.insert(id);
  }

  const std::optional<Tokenizer> tokenizer = FindTokenizer(source, codec);
  std::vector<int32_t> announced;
  for (const int32_t id : FindUntrained(tables, source, tokenizer, used_ids)) {
    if (wanted.insert(id).second && std::ranges::count(lora.embedding_rows, id) == 0)
      announced.push_back(id);
  }
  if (tokenizer && !announced.empty()) {
    Log("tokens   the adapter also trains the rows that the base model never did:{}",
        ListSpellings(announced, *tokenizer));
  }

  for (const std::string_view name : tables.names()) {
    std::vector<int32_t>& ids = name == "head" ? lora.head_rows : lora.embedding_rows;
    const std::set<int32_t> present(ids.begin(), ids.end());
    std::ranges::set_difference(wanted, present, std::back_inserter(ids));
  }
  return lora;
}

void StartRows(Context& context, std::span<const Parameter> parameters, const LoraConfig& lora,
               const ModelSource& source, const TextCodec& codec) {
  if (!lora.has_rows() && codec.added_tokens.empty()) return;
  SourceTables tables(source);
  for (const Parameter& parameter : parameters) {
    const std::string name = parameter.name.substr(0, parameter.name.find('.'));
    if (parameter.kind == Parameter::Kind::kRows) {
      const FirstValues values(tables, name, codec);
      const std::vector<int32_t>& ids = lora.RowsOf(name);
      for (int64_t row = std::ssize(source.lora.RowsOf(name)); row < std::ssize(ids); ++row)
        values.Upload(context, ids[row], parameter.value.Rows(row, 1));
    } else if (parameter.kind == Parameter::Kind::kTable && name != kPerLayerEmbedding) {
      const FirstValues values(tables, name, codec);
      for (int32_t id = 0; id < parameter.value.rows; ++id) {
        if (id >= source.base_config.vocab_size || codec.added_tokens.contains(id))
          values.Upload(context, id, parameter.value.Rows(id, 1));
      }
    }
  }
}

}  // namespace lapidary
