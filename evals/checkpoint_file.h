#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "util/io/safetensors.h"

// A checkpoint is one safetensors file of the optimizer's state by name: all of it in
// step-NNNNNNNN.safetensors, and only the master weights in best-NNNNNNNN.safetensors. The last
// tensor has a checksum for each of the others, in the order of their names.
namespace lapidary {

inline constexpr int kCheckpointVersion = 1;
inline constexpr const char* kCheckpointsFolder = "checkpoints";
inline constexpr const char* kChecksumsTensor =
    "checksums";  // [tensors, 2]; int32: a hash's halves
inline constexpr std::string_view kMasterPrefix = "master.";

enum class CheckpointKind : uint8_t { kStep, kBest };

// What a checkpoint says beside its tensors.
struct CheckpointLabel {
  static CheckpointLabel Of(const SafetensorsFile& file);

  TensorMetadata ToMetadata() const;
  uint64_t ChecksumOf(const std::string& name, const Matrix& tensor) const;

  int64_t step = 0;
  std::string notes;  // JSON, or empty.
};

std::string CheckpointName(CheckpointKind kind, int64_t step);

// Oldest first. The folder need not exist.
std::vector<std::filesystem::path> ListCheckpoints(const std::filesystem::path& folder,
                                                   CheckpointKind kind = CheckpointKind::kStep);

// Empty if there is none. A later format is not damage, and throws.
std::string FindDamage(const std::filesystem::path& checkpoint);

}  // namespace lapidary
