#include "backprop/model.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "backprop/batch/convolved_tokens.h"
#include "util/error.h"

namespace lapidary {
namespace {

// One for each layer. Layers that rotate alike share theirs.
std::vector<Matrix> MakeRopeTables(Context& context, const ModelConfig& config, int64_t positions) {
  std::vector<Matrix> tables;
  for (const LayerConfig& layer : config.layers) {
    const auto first_alike = std::ranges::find_if(config.layers, [&](const LayerConfig& other) {
      return other.rope == layer.rope && other.head_size == layer.head_size;
    });
    tables.push_back(&*first_alike == &layer ? MakeRopeTable(context, layer, positions)
                                             : tables[first_alike - config.layers.begin()]);
  }
  return tables;
}

std::map<std::string, Matrix> WideValues(const Context& context, const Model& model) {
  Require(context.dtype() == context.wide() && !context.integers(),
          "adapters cannot be merged in {}", Name(context.integers().value_or(context.dtype())));
  std::map<std::string, Matrix> values;
  for (const Parameter& parameter : model.parameters()) values[parameter.name] = parameter.value;
  return values;
}

// The first layer that needs only some of the tokens, or the end. It is never the very first.
size_t FirstLateLayer(const ModelConfig& config) {
  size_t layer = config.first_shared_layer();
  while (layer > 1 && config.layers[layer - 1].mixer == Mixer::kConvolution) --layer;
  return layer;
}

LateTokens::Runs ChooseRuns(const ModelConfig& config, const Batch& batch, bool is_cached) {
  using enum LateTokens::Runs;
  if (is_cached) return kToTheEnd;
  return batch.dropout_key && config.attention_dropout > 0 ? kWhole : kScored;
}

}  // namespace

Model::Model(Context& context, ModelConfig config, int64_t max_positions, Mode mode,
             const LoraConfig& lora, std::optional<DType> base_dtype,
             const MappedTable& per_layer_table)
    : config_(std::move(config)), max_positions_(max_positions) {
  config_.Validate("the model's config");
  if (base_dtype) {
    Require<UsageError>(
        mode == Mode::kFrozen || lora.present(),
        "--base-dtype freezes the weights, so it needs --lora-rank, such as --lora-rank 16");
    Require(config_.width % kBlockElements == 0,
            "--base-dtype needs a model whose width is a multiple of {}, not {}", kBlockElements,
            config_.width);
  }
  const std::vector<Matrix> rope_tables = MakeRopeTables(context, config_, max_positions);
  if (mode == Mode::kTrainable) {
    Arena nowhere = Arena::ForPlanning();
    ParameterStore dry_run(nowhere, context.dtype(), {}, lora);
    Declare(dry_run, rope_tables, per_layer_table);
    gradients_ = context.Allocate(context.wide(), 1, dry_run.gradient_elements());
    context.Run(FillOp{.output = gradients_});
  }
  ParameterStore store(context.arena(), context.dtype(), gradients_, lora, base_dtype);
  Declare(store, rope_tables, per_layer_table);
}

void Model::Declare(ParameterStore& store, const std::vector<Matrix>& rope_tables,
                    const MappedTable& per_layer_table) {
  const auto norm_before = [&](size_t block) {
    return block < config_.layers.size() ? Format("layers.{}.attention.pre_norm", block)
                                         : std::string("final_norm");
  };
  embedding_ = Embedding::Declare(store, config_);
  gradients_before_ = {store.gradient_elements()};
  per_layer_ = PerLayerEmbedding::Declare(store, config_, per_layer_table);
  first_norm_ = PreNorm::Declare(store, config_, norm_before(0));
  blocks_.clear();
  for (size_t index = 0; index < config_.layers.size(); ++index) {
    gradients_before_.push_back(store.gradient_elements());
    blocks_.push_back(
        Block::Declare(store, config_, index, rope_tables[index], norm_before(index + 1)));
  }
  gradients_before_.push_back(store.gradient_elements());
  if (config_.classifier.present()) {
    classifier_ = ClassifierHead::Declare(store, config_);
  } else {
    head_ = Head::Declare(store, config_, embedding_);
  }
  parameters_ = store.parameters();
}

const Head& Model::head() const {
  Require(!config_.classifier.present(),
          "the model is a classifier, and writes no text: use lapidary predict");
  return head_;
}

const ClassifierHead& Model::classifier() const {
  Require(config_.classifier.present(), "the model is no classifier");
  return classifier_;
}

std::vector<Parameter> Model::base_parameters() const {
  std::vector<Parameter> base = parameters_;
  std::erase_if(base, std::mem_fn(&Parameter::is_adapter));
  return base;
}

std::vector<Parameter> Model::adapter_parameters() const {
  std::vector<Parameter> adapters = parameters_;
  std::erase_if(adapters, std::not_fn(&Parameter::is_adapter));
  return adapters;
}

Model Model::WithoutAdapters() const {
  Model base = *this;
  base.parameters_ = base_parameters();
  Require(base.parameters_.size() < parameters_.size(),
          "a model without adapters has no base apart from its own weights");
  base.gradients_ = {};
  base.embedding_.rows = base.head_.rows = {};
  for (Block& block : base.blocks_) block.DropAdapters();
  return base;
}

Model Model::WithPerLayerTable(MappedTable table) const {
  Model other = *this;
  other.per_layer_.mapped = std::move(table);
  return other;
}

Model Model::WithPositions(Context& context, int64_t max_positions) const {
  Model other = *this;
  other.max_positions_ = max_positions;
  const std::vector<Matrix> tables = MakeRopeTables(context, config_, max_positions);
  for (size_t index = 0; index < blocks_.size(); ++index) {
    Rotary& rotary = other.blocks_[index].attention.rotary;
    rotary.table = tables[index].Cols(0, rotary.table.cols);
    rotary.part_table = tables[index].Cols(rotary.table.cols, rotary.part_table.cols);
  }
  return other;
}

int64_t Model::CountParameters(const ModelConfig& config, const LoraConfig& lora) {
  Arena nowhere = Arena::ForPlanning();
  ParameterStore store(nowhere, DType::kF32, {}, lora);
  Model(config).Declare(store, std::vector<Matrix>(config.layers.size()));
  int64_t count = 0;
  for (const Parameter& parameter : store.parameters()) count += parameter.value.size();
  return count;
}

BlockInputs Model::InputsOf(const ForwardPass& pass, size_t block) const {
  const size_t first_late = pass.late.kept.present() ? FirstLateLayer(config_) : blocks_.size();
  const bool is_late = block >= first_late;
  BlockInputs inputs = {.layout = is_late ? pass.late.layout : pass.batch.layout,
                        .histories = pass.histories,
                        .per_layer_input = per_layer_.SliceOf(pass.per_layer.output, block)};
  if (block + 1 == blocks_.size()) {
    inputs.wanted = is_late ? pass.late.scored : pass.batch.scored;
    inputs.in_batch = pass.batch.scored;
  } else if (block + 1 >= first_late) {
    if (!is_late) inputs.wanted = pass.late.kept;
    inputs.in_batch = pass.late.kept;
  }
  return inputs;
}

std::vector<KeysAndValues> Model::AllocateDonations(Context& context, DType dtype,
                                                    int64_t tokens) const {
  std::vector<KeysAndValues> donations(blocks_.size());
  for (size_t block = config_.first_shared_layer(); block < blocks_.size(); ++block) {
    KeysAndValues& donors = donations[config_.DonorOf(block)];
    if (!donors.present())
      donors = KeysAndValues::Allocate(context, dtype, tokens, config_.layers[block]);
    donations[block] = donors;
  }
  return donations;
}

ForwardPass Model::Forward(Context& context, const Batch& batch, Keep keep,
                           std::span<const LayerCache> caches) const {
  ForwardPass pass = {.kept = keep,
                      .batch = UploadBatch(context, batch, config_.vocab_size, max_positions_)};
  Require(!caches.empty() || batch.size() == 0 || batch.positions[0] == 0,
          "a batch that continues a sequence needs its KV cache");
  Require(caches.empty() || keep == Keep::kNothing, "a KV cache serves no backward pass");

  pass.batch.token_uses = embedding_.rows.FindUses(context, batch.tokens);
  if (keep != Keep::kNothing) pass.batch.target_uses = head_.rows.FindUses(context, batch.targets);

  if (config_.kv_shared_layers > 0)
    pass.late =
        LateTokens::Upload(context, batch, pass.batch, ChooseRuns(config_, batch, !caches.empty()));
  const size_t first_late = FirstLateLayer(config_);
  ConvolvedTokens convolved;
  if (config_.is_recurrent() && caches.empty()) {
    pass.histories = Histories::Upload(context, batch, pass.batch.layout);
    if (const auto layers = static_cast<int64_t>(blocks_.size() - first_late); layers > 0) {
      convolved = ConvolvedTokens::Upload(context, batch, pass.batch,
                                          layers * (config_.convolution_taps - 1));
      pass.late = convolved.late;
    }
  }
  const std::vector<KeysAndValues> donations =
      caches.empty() ? AllocateDonations(context, context.dtype(), batch.size())
                     : std::vector<KeysAndValues>(blocks_.size());

  pass.embedding = embedding_.Forward(context, pass.batch);
  if (per_layer_.present()) pass.per_layer = per_layer_.Forward(context, batch, pass.embedding);
  pass.first_norm = first_norm_.Forward(context, pass.embedding.output);
  Stream stream = {.residual = pass.first_norm.residual, .normed = pass.first_norm.output};
  Stream spare;  // When nothing is kept, the stream alternates between two places.
  pass.layers.reserve(blocks_.size());
  for (size_t index = 0; index < blocks_.size(); ++index) {
    BlockInputs inputs = InputsOf(pass, index);
    inputs.stream = stream;
    if (index >= first_late) inputs.histories = convolved.histories;
    inputs.donated = donations[index];
    if (!caches.empty()) inputs.cache = caches[index];
    const int64_t rows = inputs.wanted.present() ? inputs.wanted.rows.cols : stream.residual.rows;
    const Stream output = spare.residual.present() ? spare.First(rows)
                                                   : Stream::Allocate(context, rows, config_.width);
    Arena::Scope scope(context.arena());
    pass.layers.push_back(blocks_[index].Forward(context, inputs, output));
    if (keep == Keep::kEverything) scope.Keep();
    if (keep == Keep::kNothing) spare = stream;
    stream = output;
  }
  pass.output = stream;
  return pass;
}

Matrix Model::Losses(Context& context, const ForwardPass& pass) const {
  const Matrix losses = context.Allocate(context.wide(), 1, pass.batch.targets.cols);
  head().Forward(context, pass.batch, pass.hidden(), losses);
  return losses;
}

void Model::Backward(Context& context, const ForwardPass& pass,
                     const std::function<Matrix()>& make_d_hidden,
                     const BackwardHooks& hooks) const {
  Require(pass.kept != Keep::kNothing, "Backward needs a forward pass that kept its activations");
  const Arena::Scope scope(context.arena());
  const auto finish_from = [&](size_t stage) {
    if (hooks.finished) hooks.finished(gradients_.cols - gradients_before_[stage]);
  };
  const int64_t tokens = pass.batch.tokens.cols;
  const Stream d_stream = Stream::Allocate(context, tokens, config_.width);
  const Stream d_late = pass.late.kept.present()
                            ? Stream::Allocate(context, pass.late.kept.rows.cols, config_.width)
                            : d_stream;
  const auto d_input_of = [&](size_t block) {
    return block < FirstLateLayer(config_) ? d_stream : d_late;
  };
  const std::vector<KeysAndValues> d_donations = AllocateDonations(context, context.wide(), tokens);
  for (const auto& [key, value] : std::span(d_donations).first(config_.first_shared_layer())) {
    if (!key.present()) continue;
    context.Run(FillOp{.output = key});
    context.Run(FillOp{.output = value});
  }
  // Under adapters, nothing before the blocks learns, unless the batch has trainable rows.
  const bool differentiates_per_layer =
      per_layer_.present() &&
      (per_layer_.projection.gradient.present() || pass.embedding.uses.present());
  const Matrix d_per_layer =
      differentiates_per_layer
          ? context.arena().Allocate(context.dtype(), tokens, pass.per_layer.output.cols)
          : Matrix{};

  for (size_t index = blocks_.size(); index-- > 0;) {
    const Arena::Scope block_scope(context.arena());
    Stream d_output = d_input_of(index + 1);
    if (index + 1 == blocks_.size()) {
      d_output.normed = make_d_hidden();
      finish_from(blocks_.size() + 1);
      d_output.residual = context.AllocateLike(pass.output.residual);
      context.Run(FillOp{.output = d_output.residual});
    }
    ForwardLayer saved = pass.layers[index];
    if (pass.kept == Keep::kBlockInputs) {
      saved = blocks_[index].Forward(
          context, saved.inputs, Stream::Allocate(context, d_output.residual.rows, config_.width));
    }
    blocks_[index].Backward(
        context, saved, d_output, d_input_of(index),
        {.donated = d_donations[index], .per_layer_input = per_layer_.SliceOf(d_per_layer, index)});
    finish_from(index + 1);
  }
  first_norm_.Backward(context, pass.first_norm, d_stream.normed, d_stream.residual);
  if (differentiates_per_layer)
    per_layer_.Backward(context, pass.embedding, pass.per_layer, d_per_layer, d_stream.residual);
  finish_from(0);
  embedding_.Backward(context, pass.embedding, d_stream.residual, hooks.add_lookups);
}

void ClearAdapters(Context& context, const Model& model, const LoraConfig& lora) {
  const Arena::Scope scope(context.arena());
  const std::map<std::string, Matrix> values = WideValues(context, model);
  for (const auto& [name, weight] : values) {
    if (name.ends_with(".lora_b")) context.Run(FillOp{.output = weight});
    if (!values.contains(name + kRowsSuffix)) continue;
    context.Run(GatherOp{.table = weight,
                         .indices = context.Upload(lora.RowsOf(name)),
                         .output = values.at(name + kRowsSuffix)});
  }
}

void MergeAdapters(Context& context, const Model& model, const LoraConfig& lora) {
  const Arena::Scope scope(context.arena());
  const std::map<std::string, Matrix> values = WideValues(context, model);
  for (const auto& [name, weight] : values) {
    if (values.contains(name + kRowsSuffix)) {
      context.Run(ScatterOp{.input = values.at(name + kRowsSuffix),
                            .indices = context.Upload(lora.RowsOf(name)),
                            .table = weight});
    }
    if (!values.contains(name + ".lora_b")) continue;
    context.Run(MatmulOp{.a = values.at(name + ".lora_b"),
                         .b = values.at(name + ".lora_a"),
                         .c = weight,
                         .accumulate = true,
                         .scale = lora.scale()});
  }
  ClearAdapters(context, model, lora);
}

}  // namespace lapidary
