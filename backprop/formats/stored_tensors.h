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

// Row i of a matrix, or column i, is stored at places[i]. If there are none, it is stored at i.
struct Reordering {
  std::vector<int64_t> places;
  bool of_columns = false;

  bool present() const { return !places.empty(); }
  int64_t RowAt(int64_t row) const { return present() && !of_columns ? places.at(row) : row; }
  int64_t ColAt(int64_t col) const { return present() && of_columns ? places.at(col) : col; }
};

// A text model's tensors, from one or more files.
class StoredTensors {
 public:
  struct Tensor {
    const TensorFile* file;
    Matrix matrix;
    // How a GGUF file's tensor differs from transformers'. Neither applies to a table.
    Reordering order;
    std::function<float(float)> restore;  // If set, it gives each element's own value.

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

// The type that a parameter has in a file of `dtype`. Qwen3.5's published files keep a few in fp32.
DType SavedType(const Parameter& parameter, DType dtype);

// Writes the file atomically, with little of it in memory at a time.
void SaveParameters(Context& context, std::span<const Parameter> parameters,
                    const TensorNamer& name_of, DType dtype, const std::filesystem::path& path,
                    std::span<const CarriedTensor> carried = {});

}  // namespace lapidary
