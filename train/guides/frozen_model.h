#pragma once

#include <functional>
#include <optional>
#include <span>

#include "evals/loaded_model.h"
#include "train/guides/guide.h"

// Teachers and references: the models that give examples their frozen rows.
namespace lapidary {

// With a temperature, the rows are the model's TokenLosses at that, in fp32. Otherwise they are its
// final hidden rows, in the context's type.
void AttachFrozenRows(Context& context, const Model& model, const Packing& packing,
                      std::optional<double> temperature, std::span<Example> examples);

// Such a model in an arena of its own.
class FrozenModel {
 public:
  // No example has more than `longest` positions.
  FrozenModel(Backend& backend, DType dtype, const ModelSource& source, int64_t longest,
              std::optional<double> temperature);

  // `arithmetic` is the type that it was made with, or the one that validation has beside that.
  void Attach(DType arithmetic, std::span<Example> examples);
  const Model& model() const { return loaded_.model; }

 private:
  Packing packing_;
  std::optional<double> temperature_;
  LoadedModel loaded_;
};

// Attaches a frozen model's rows, computed in that arithmetic.
using RowSource = std::function<void(const Learner&, DType arithmetic, std::span<Example>)>;

// Without a `source`, the reference is the learner's model less its adapters.
RowSource MakeReference(const GuideInputs& inputs, const std::optional<ModelSource>& source,
                        int64_t longest, double temperature);

// Throws unless the two models' ids spell the same, and their tokenizers split text alike. Returns
// how many ids both have. `option` names the second model.
int64_t CountSharedIds(const ModelConfig& config, const std::optional<Tokenizer>& tokenizer,
                       const ModelSource& other, std::string_view option);

}  // namespace lapidary
