#include "train/checkpoint.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstring>
#include <map>

#include "train/agreement.h"
#include "util/error.h"
#include "util/hash.h"
#include "util/io/safetensors.h"
#include "util/log.h"

namespace lapidary {
namespace {

constexpr size_t kCheckpointsKept = 2;
constexpr const char* kChecksums = "checksums";  // [tensors, 2]; int32: the halves of a 64-bit hash

std::vector<std::filesystem::path> ListSteps(const std::filesystem::path& folder,
                                             std::string_view extension) {
  std::vector<std::filesystem::path> files;
  if (!std::filesystem::is_directory(folder)) return files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("step-") && name.ends_with(extension)) files.push_back(entry.path());
  }
  std::ranges::sort(files, {},
                    [](const auto& file) { return std::pair(file.native().size(), file); });
  return files;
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

uint64_t ChecksumOf(const std::string& name, const Matrix& tensor, int64_t step) {
  return Hasher()
      .Add(name)
      .Add(Name(tensor.dtype))
      .Add(tensor.rows)
      .Add(step)
      .Add(std::span(tensor.Address(0, 0), tensor.bytes()))
      .digest();
}

// Through a mapping, a bad sector would end the process. Any other failure is not the file's fault.
bool HasBadSector(const std::filesystem::path& path) {
  const Descriptor file(path, O_RDONLY);
  std::vector<char> buffer(1 << 18);
  for (ssize_t bytes = 0; (bytes = read(file.get(), buffer.data(), buffer.size())) != 0;) {
    if (bytes < 0 && errno == EIO) return true;
    if (bytes < 0 && errno != EINTR) FailOnFile("read", path);
  }
  return false;
}

// Empty if there is none. A later format is not damage.
std::string FindDamage(const std::filesystem::path& path) {
  if (HasBadSector(path)) return Format("{} cannot be read from its disk", path.string());
  int64_t version = kCheckpointVersion;
  try {
    const SafetensorsFile file(path);
    version = ReadNumber(file, "checkpoint_version");
    Require(version == kCheckpointVersion, "{} has format version {}: it needs a newer lapidary",
            path.string(), version);
    const Matrix checksums = file.Get(kChecksums, std::ssize(file.tensors()) - 1, 2);
    Require(checksums.dtype == DType::kI32, "{} has no checksums", path.string());
    int64_t row = 0;
    for (const auto& [name, tensor] : file.tensors()) {
      if (name == kChecksums) continue;
      const uint64_t checksum = ChecksumOf(name, tensor, ReadNumber(file, "step"));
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

std::filesystem::path FindNewestWhole(const std::filesystem::path& folder) {
  const std::vector<std::filesystem::path> files = ListCheckpoints(folder);
  std::string damage;
  for (auto file = files.rbegin(); file != files.rend(); ++file) {
    if (const std::string found = FindDamage(*file); !found.empty()) {
      damage += found + "; ";
      continue;
    }
    if (!damage.empty()) Log("warning: {}going back to {}", damage, file->filename().string());
    // Or else pruning would keep them in place of whole ones.
    for (auto newer = files.rbegin(); newer != file; ++newer)
      Rename(*newer, newer->string() + ".damaged");
    return *file;
  }
  Fail("{}no whole checkpoint is left: restore one, or name a new --out", damage);
}

// Collective. Only the lead gets a file.
std::unique_ptr<AtomicFile> Stage(const Learner& learner, int64_t step,
                                  const std::filesystem::path& folder) {
  Context& context = learner.context();
  const Optimizer& optimizer = learner.optimizer();
  // Wider types come first, so this is also the order of writing.
  const std::vector<StateTensor> state = optimizer.State();
  if (!learner.shape().seat.leads()) {
    for (const StateTensor& tensor : state) optimizer.Assemble(context, tensor);
    return nullptr;
  }

  CreateFolder(folder);
  for (const auto& torn : ListSteps(folder, AtomicFile::kPartialSuffix)) Remove(torn);
  std::vector<TensorDescription> tensors;
  tensors.reserve(state.size() + 1);
  for (const StateTensor& tensor : state) {
    tensors.push_back({.name = tensor.name,
                       .dtype = Wide(tensor.value.dtype),
                       .shape = {tensor.whole_rows, tensor.value.cols}});
  }
  tensors.push_back({.name = kChecksums, .dtype = DType::kI32, .shape = {std::ssize(state), 2}});
  std::map<std::string, uint64_t> checksums;
  return StageSafetensors(
      folder / Format("step-{:08}.safetensors", step), tensors,
      {{"checkpoint_version", std::to_string(kCheckpointVersion)}, {"step", std::to_string(step)}},
      [&](size_t index, const Matrix& host) {
        if (index == state.size()) {
          int64_t row = 0;
          for (const auto& [name, checksum] : checksums)
            std::memcpy(host.Address(row++, 0), &checksum, sizeof(checksum));
          return;
        }
        const std::string& name = state[index].name;
        context.Download(optimizer.Assemble(context, state[index]), host);
        Require(
            host.dtype != DType::kF32 || std::all_of(host.Row<float>(0), host.Row<float>(host.rows),
                                                     [](float x) { return std::isfinite(x); }),
            "training diverged at step {}: {} is not finite. Start again in a new --out, with a "
            "lower --lr",
            step, name);
        checksums[name] = ChecksumOf(name, host, step);
      });
}

}  // namespace

std::vector<std::filesystem::path> ListCheckpoints(const std::filesystem::path& folder) {
  return ListSteps(folder, ".safetensors");
}

void SaveCheckpoint(const Learner& learner, int64_t step, const std::filesystem::path& folder) {
  const std::unique_ptr<AtomicFile> file = Stage(learner, step, folder);
  learner.ranks().LeadOnly([&] {  // Syncing gigabytes can outlast any timeout.
    file->Commit();
    const std::vector<std::filesystem::path> files = ListCheckpoints(folder);
    for (size_t index = 0; index + kCheckpointsKept < files.size(); ++index) {
      Remove(files[index]);
    }
  });
}

int64_t LoadCheckpoint(const Learner& learner, const std::filesystem::path& folder) {
  std::string name;
  learner.ranks().LeadOnly([&] { name = FindNewestWhole(folder).filename(); });
  const SafetensorsFile checkpoint(folder / FromLead(learner.ranks(), name).get<std::string>());
  for (const StateTensor& tensor : learner.optimizer().State()) {
    const Matrix whole = checkpoint.Get(tensor.name, tensor.whole_rows, tensor.value.cols);
    learner.context().Upload(whole.Rows(tensor.first_row, tensor.value.rows), tensor.value);
  }
  learner.optimizer().Publish(learner.context());
  return ReadNumber(checkpoint, "step");
}

}  // namespace lapidary
