#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backprop/model.h"
#include "train/optim/muon.h"
#include "train/optim/sharding.h"
#include "train/option_groups.h"

namespace lapidary {

// One tensor of an optimizer's state.
struct StateTensor {
  std::string name;
  Matrix value;  // This rank's rows.
  int64_t first_row = 0;
  int64_t whole_rows = 0;
  const Parameter* parameter = nullptr;  // Null if every rank has it whole.
};

// Owns this rank's rows of the master weights, which are wide so that small updates are not rounded
// away, and of whatever else its rule remembers. Norm weights, biases and an adapter's trainable
// rows are not decayed.
//
// Between steps, the gradients' memory is where tensors are put together or taken apart.
class Optimizer {
 public:
  using Rule = OptimizerOptions::Rule;

  // With 8 bits, the moments of matrices whose rows are whole blocks are decoded for each update.
  // The model and the communicator must outlive this.
  Optimizer(Context& context, const Model& model, const OptimizerOptions& options,
            const RankInfo& rank_info, Communicator& communicator);

  const Sharding& sharding() const { return sharding_; }

  // `fill` gives values to the trained parameters, which it gets whole and wide. They become the
  // master weights, and the model's own.
  void Assign(Context& context, const std::function<void(std::span<const Parameter>)>& fill) const;
  // Collective: the trained parameters with the whole master weights as values, until the next
  // step.
  std::vector<Parameter> Masters(Context& context) const;

  // All that a resume needs.
  std::vector<StateTensor> State() const;
  // Collective: after each rank has written its rows of those, gives the model the master weights.
  void Publish(Context& context) const;
  // Collective: the whole of one of those, never in a block type, until the next call or step.
  Matrix Assemble(Context& context, const StateTensor& tensor) const;

  // The bytes that this rank keeps for it, beyond the model's.
  int64_t bytes() const;

  // Collective: applies the gradients of this rank's rows, unless the norm of all is not finite,
  // and may overwrite them. Returns that norm's square before clipping: [1, 1], fp64, on the
  // device.
  Matrix Update(Context& context, const UpdateSettings& settings) const;

 private:
  // The matrices have only this rank's rows.
  struct Slot {
    const Parameter* parameter;
    Sharding::Rows rows;
    Rule rule;
    Matrix master;
    Matrix rounded;   // Absent where the model computes with the master itself.
    Matrix mean;      // Or Muon's momentum.
    Matrix variance;  // AdamW only.

    StateTensor Tensor(const char* kind, const Matrix& value) const;
    Slot Band(int64_t first, int64_t count) const;
  };

  // For slots whose moments are wide.
  void Apply(Context& context, std::span<const Slot> slots, const UpdateSettings& settings) const;
  // For those whose moments have 8 bits: all of them, and as many as are decoded at once.
  void ApplyInBands(Context& context, std::vector<Slot> slots,
                    const UpdateSettings& settings) const;
  void ApplyDecoded(Context& context, std::vector<Slot> slots,
                    const UpdateSettings& settings) const;

  OptimizerOptions options_;
  Communicator& communicator_;
  Sharding sharding_;
  Matrix squared_norm_;
  Matrix update_count_;
  std::vector<Slot> slots_;
  std::vector<Shard> gradients_;
  std::vector<Shard> weights_;
};

}  // namespace lapidary
