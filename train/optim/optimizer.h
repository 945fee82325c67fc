#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "backprop/model.h"

namespace lapidary {

struct NamedTensor {
  std::string name;
  Matrix value;
};

// Owns the master weights, which are wide so that small updates are not rounded away, and whatever
// else its rule remembers. Norm weights and biases are not decayed.
class Optimizer {
 public:
  // Muon is for the hidden matrices, and leaves the tables and the vectors to AdamW.
  enum class Rule : uint8_t { kAdamW, kMuon, kSgd };
  static Rule ParseRule(std::string_view name);

  Optimizer(Context& context, const Model& model, Rule rule);

  // The model's parameters with the master weights as their values: these are what is initialised
  // and saved. After changing them, call Publish().
  std::vector<Parameter> Masters() const;
  // Rounds the master weights into the copies that the model computes with.
  void Publish(Context& context) const;
  // All that a resume needs.
  std::vector<NamedTensor> State() const;

  // Applies the model's gradients, unless their norm is not finite, and may overwrite them. Returns
  // that norm's square before clipping: [1, 1], fp64, on the device.
  Matrix Update(Context& context, const UpdateSettings& settings) const;

 private:
  struct Slot {
    Parameter master;
    Rule rule;
    Matrix rounded;   // Absent where the model computes with the master itself.
    Matrix mean;      // Or Muon's momentum.
    Matrix variance;  // AdamW only.
  };

  Matrix gradients_;
  Matrix squared_norm_;
  Matrix update_count_;
  std::vector<Slot> slots_;
};

}  // namespace lapidary
