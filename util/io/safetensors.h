#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "util/io/file.h"
#include "util/matrix.h"

namespace lapidary {

using TensorMetadata = std::map<std::string, std::string>;

struct TensorDescription {
  std::string name;
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
};

// What the formats for tensors have in common.
class TensorFile {
 public:
  const std::filesystem::path& path() const { return path_; }
  // Each is [the product of the leading dimensions, the last], read-only and perhaps unaligned.
  const std::map<std::string, Matrix>& tensors() const { return tensors_; }
  // Says that these rows of a tensor have been read, so that they stop counting as this process's
  // memory. They stay readable.
  void Release(const Matrix& rows) const {
    file_.Release({rows.Address(0, 0), static_cast<size_t>(rows.bytes())});
  }

 protected:
  explicit TensorFile(const std::filesystem::path& path) : path_(path), file_(path) {}

  std::filesystem::path path_;
  MappedFile file_;
  std::map<std::string, Matrix> tensors_;
};

// A mapped safetensors file whose header has been checked against its size. A tensor of a type that
// cannot be read, such as I64 or BOOL, is an empty matrix of integers.
class SafetensorsFile : public TensorFile {
 public:
  static constexpr uint64_t kMaxHeaderBytes = 16 << 20;  // Over 100,000 tensors.

  explicit SafetensorsFile(const std::filesystem::path& path);

  const TensorMetadata& metadata() const { return metadata_; }
  const std::vector<int64_t>& ShapeOf(const std::string& name) const { return shapes_.at(name); }
  // Throws if the tensor is of such a type.
  void RequireReadable(const std::string& name) const;
  // Throws unless the tensor is there with that shape.
  Matrix Get(const std::string& name, int64_t rows, int64_t cols) const;

 private:
  TensorMetadata metadata_;
  std::map<std::string, std::vector<int64_t>> shapes_;
  std::map<std::string, std::string> unreadable_types_;  // By tensor.
};

// Writes the file atomically. fill(i, host) supplies tensor i, viewed as the reader views it.
// Tensors of wider types go first, which aligns them all; otherwise the order is kept.
void WriteSafetensors(const std::filesystem::path& path, std::span<const TensorDescription> tensors,
                      const TensorMetadata& metadata,
                      const std::function<void(size_t, const Matrix&)>& fill);

// The same, a few megabytes at a time: fill(i, first, band) supplies the rows from `first` on.
void WriteSafetensorsInBands(const std::filesystem::path& path,
                             std::span<const TensorDescription> tensors,
                             const TensorMetadata& metadata,
                             const std::function<void(size_t, int64_t, const Matrix&)>& fill);

// As WriteSafetensors, up to the Commit() that makes the file durable.
std::unique_ptr<AtomicFile> StageSafetensors(
    const std::filesystem::path& path, std::span<const TensorDescription> tensors,
    const TensorMetadata& metadata, const std::function<void(size_t, const Matrix&)>& fill);

}  // namespace lapidary
