#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "backprop/config.h"
#include "backprop/weights/parameter.h"
#include "ops/context.h"

namespace lapidary {

// What a layer computes with: one parameter, or several stacked so that one matmul serves them all.
struct Weight {
  Matrix value;
  Matrix gradient;  // Absent if frozen. Backward adds to it.

  bool present() const { return value.present(); }
  // For output = input value^T: gradient += d_output^T input, unless frozen.
  void AddGradient(Context& context, const Matrix& d_output, const Matrix& input) const;
};

// Allocates weights as layers declare them, and lists them as parameters.
class ParameterStore {
 public:
  struct Part {
    std::string name;
    int64_t size = 0;
  };

  // Gradients are cut from the end of `gradients` [1, n] towards its start, so that declaring in
  // the forward order lays them out in the order that backward finishes them. Without it, every
  // parameter is frozen. With `lora`, all but the adapters are. Matrices and tables whose rows
  // are whole blocks get `base_dtype`, if there is one.
  ParameterStore(Arena& arena, DType dtype, const Matrix& gradients = {}, LoraConfig lora = {},
                 std::optional<DType> base_dtype = {})
      : arena_(arena),
        dtype_(dtype),
        gradients_(gradients),
        lora_(std::move(lora)),
        base_dtype_(base_dtype) {}

  Weight AddMatrix(const std::string& name, int64_t rows, int64_t cols, Parameter::Kind kind);
  // Each part is a parameter of its own: some of the rows.
  Weight AddStacked(std::span<const Part> parts, int64_t cols, Parameter::Kind kind);
  // Each part is some of the columns of one row.
  Weight AddBiases(std::span<const Part> parts);
  Weight AddNorm(const std::string& name, int64_t width);

  const LoraConfig& lora() const { return lora_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  // The n that the weights declared so far need, with the padding that aligns each.
  int64_t gradient_elements() const { return gradient_elements_; }

 private:
  Weight Allocate(Parameter::Kind kind, int64_t rows, int64_t cols);

  Arena& arena_;
  DType dtype_;
  Matrix gradients_;
  LoraConfig lora_;
  std::optional<DType> base_dtype_;
  int64_t gradient_elements_ = 0;
  std::vector<Parameter> parameters_;
};

}  // namespace lapidary
