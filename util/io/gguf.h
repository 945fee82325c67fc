#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "util/error.h"
#include "util/io/safetensors.h"

// Version 3 of GGUF, llama.cpp's file format, which gives a tensor's sizes innermost first.
namespace lapidary {

// Numbers of other widths are read as these.
using GgufValue = std::variant<uint32_t, float, bool, std::string, std::vector<bool>,
                               std::vector<int32_t>, std::vector<float>, std::vector<std::string>>;
using GgufMetadata = std::map<std::string, GgufValue>;

// By its first bytes, since Ollama's files have no extension.
bool IsGgufFile(const std::filesystem::path& path);

// A mapped GGUF file whose header has been checked against its size.
class GgufFile : public TensorFile {
 public:
  explicit GgufFile(const std::filesystem::path& path);

  const std::string& source() const { return source_; }
  const GgufMetadata& metadata() const { return metadata_; }

  // Throws if the value has another type, or is missing and has no fallback.
  template <typename T>
  T Get(const std::string& key, const std::optional<T>& fallback = {}) const {
    const auto found = metadata_.find(key);
    if (found == metadata_.end() && fallback) return *fallback;
    Require(found != metadata_.end() && std::holds_alternative<T>(found->second),
            "{}: {} is missing, or has the wrong type", source_, key);
    return std::get<T>(found->second);
  }

 private:
  std::string source_;
  GgufMetadata metadata_;
};

// Takes the next rows of a tensor: a dense host matrix of its type and width.
using RowSink = std::function<void(const Matrix&)>;

// Writes the file atomically. produce(i, sink) supplies tensor i, in as many bands as it likes. A
// shape is [cols] or [rows, cols].
void WriteGguf(const std::filesystem::path& path, const GgufMetadata& metadata,
               std::span<const TensorDescription> tensors,
               const std::function<void(size_t, const RowSink&)>& produce);

}  // namespace lapidary
