#include "evals/checkpoint_file.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

#include "util/error.h"
#include "util/hash.h"
#include "util/io/file_checksum.h"
#include "util/io/json.h"

namespace lapidary {
namespace {

std::string_view PrefixOf(CheckpointKind kind) {
  return kind == CheckpointKind::kStep ? "step-" : "best-";
}

int64_t ReadNumber(const SafetensorsFile& file, const std::string& key) {
  const auto entry = file.metadata().find(key);
  int64_t number = -1;
  if (entry != file.metadata().end()) {
    std::from_chars(entry->second.data(), entry->second.data() + entry->second.size(), number);
  }
  Require(number >= 0, "{} is not a checkpoint: it has no {}", file.path().string(), key);
  return number;
}

std::string CheckTensors(const std::filesystem::path& path) {
  int64_t version = kCheckpointVersion;
  try {
    const SafetensorsFile file(path);
    version = ReadNumber(file, "checkpoint_version");
    Require(version == kCheckpointVersion, "{} has format version {}: it needs a newer lapidary",
            path.string(), version);
    const CheckpointLabel label = CheckpointLabel::Of(file);
    const Matrix checksums = file.Get(kChecksumsTensor, std::ssize(file.tensors()) - 1, 2);
    Require(checksums.dtype == DType::kI32, "{} has no checksums", path.string());
    int64_t row = 0;
    for (const auto& [name, tensor] : file.tensors()) {
      if (name == kChecksumsTensor) continue;
      const uint64_t checksum = label.ChecksumOf(name, tensor);
      Require(std::memcmp(&checksum, checksums.Address(row++, 0), sizeof(checksum)) == 0,
              "{} is damaged: tensor {} does not have its checksum", path.string(), Excerpt(name));
      file.Release(tensor);
    }
    return "";
  } catch (const Error& error) {
    if (version > kCheckpointVersion) throw;
    return error.what();
  }
}

}  // namespace

CheckpointLabel CheckpointLabel::Of(const SafetensorsFile& file) {
  const auto notes = file.metadata().find("notes");
  return {.step = ReadNumber(file, "step"),
          .notes = notes != file.metadata().end() ? notes->second : ""};
}

TensorMetadata CheckpointLabel::ToMetadata() const {
  TensorMetadata metadata;
  metadata["checkpoint_version"] = std::to_string(kCheckpointVersion);
  metadata["step"] = std::to_string(step);
  if (!notes.empty()) metadata["notes"] = notes;
  return metadata;
}

uint64_t CheckpointLabel::ChecksumOf(const std::string& name, const Matrix& tensor) const {
  Hasher hasher;
  hasher.Add(name).Add(Name(tensor.dtype)).Add(tensor.rows).Add(step);
  if (!notes.empty()) hasher.Add(notes);
  return hasher.Add(std::span(tensor.Address(0, 0), tensor.bytes())).digest();
}

std::string CheckpointName(CheckpointKind kind, int64_t step) {
  return Format("{}{:08}.safetensors", PrefixOf(kind), step);
}

std::vector<std::filesystem::path> ListCheckpoints(const std::filesystem::path& folder,
                                                   CheckpointKind kind) {
  std::vector<std::filesystem::path> files;
  if (!std::filesystem::is_directory(folder)) return files;
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder)) {
    if (file.filename().string().starts_with(PrefixOf(kind)) && file.extension() == ".safetensors")
      files.push_back(file);
  }
  std::ranges::sort(files, {},
                    [](const auto& file) { return std::pair(file.native().size(), file); });
  return files;
}

std::string FindDamage(const std::filesystem::path& checkpoint) {
  // Only the reading matters here: each tensor has a checksum of its own.
  std::error_code opening_tells;
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(checkpoint, opening_tells));
  if (!ChecksumOfFile(checkpoint, /*unhashed_bytes=*/bytes))
    return Format("{} cannot be read from its disk", checkpoint.string());
  // A failure that does not come again was not the file's fault.
  return CheckTensors(checkpoint).empty() ? "" : CheckTensors(checkpoint);
}

}  // namespace lapidary
