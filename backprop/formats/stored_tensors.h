#pragma once

#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "backprop/weights/parameter.h"
#include "ops/context.h"
#include "util/io/gguf.h"
#include "util/io/safetensors.h"

// Moves parameters to and from safetensors files, for models and adapters alike.
namespace lapidary {

using TensorNamer = std::function<std::string(const Parameter&)>;

// A text model's tensors, from one or more files.
class StoredTensors {
 public:
  struct Tensor {
    const TensorFile* file;
    Matrix matrix;
    // How a GGUF file's tensor differs from transformers'. Neither applies to a table.
    int64_t paired_head_size = 0;  // If not 0, each head's two halves of outputs are interleaved.
    float excess = 0;              // Has been added to each element.

    // Converts the rows from `first` on, as transformers has them, and then releases the file's.
    void CopyRows(int64_t first, const Matrix& band) const;
  };

  // Adds the file's tensors under their TextModelName, after taking `prefix` off those that have
  // it.
  const SafetensorsFile& AddFile(const std::filesystem::path& path, std::string_view prefix = "");

  // Only keeps the file open. The caller adds its tensors.
  const GgufFile& AddGguf(const std::filesystem::path& path) {
    return gguf_files_.emplace_back(path);
  }

  const std::deque<SafetensorsFile>& files() const { return files_; }
  std::map<std::string, Tensor>& tensors() { return tensors_; }

  // Whether two tensors have the same type, shape and bits.
  static bool Equal(const Tensor& first, const Tensor& second);

  // Fills each parameter's value, compressing it if it has a block type, and keeping little of the
  // files in memory. Unless tensors and parameters pair off exactly, it throws before it starts.
  // The message then begins with `source`, and names `authority` as what the parameters follow
  // from.
  void Upload(Context& context, std::span<const Parameter> parameters, const TensorNamer& name_of,
              std::string_view source, std::string_view authority) const;

 private:
  std::deque<SafetensorsFile> files_;
  std::deque<GgufFile> gguf_files_;
  std::map<std::string, Tensor> tensors_;
};

// A tensor that goes from one file into another. Any rows that it lacks there are zeros.
struct CarriedTensor {
  std::string name;
  std::vector<int64_t> shape;
  StoredTensors::Tensor stored;
};

// Writes the file atomically, with little of it in memory at a time.
void SaveParameters(Context& context, std::span<const Parameter> parameters,
                    const TensorNamer& name_of, DType dtype, const std::filesystem::path& path,
                    std::span<const CarriedTensor> carried = {});

}  // namespace lapidary
