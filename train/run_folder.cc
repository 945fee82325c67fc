#include "train/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <utility>

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "train/checkpoint.h"
#include "train/data/data_files.h"
#include "train/data/text_codec.h"
#include "util/error.h"

namespace lapidary {
namespace {

constexpr int kRunVersion = 1;

std::string Differences(const Json& before, const Json& now) {
  const auto show = [](const Json& value) { return value.is_null() ? "not given" : value.dump(); };
  Json options = before;
  options.update(now);
  std::string text;
  for (const auto& option : options.items()) {
    const Json was = before.value(option.key(), Json());
    const Json is = now.value(option.key(), Json());
    if (was == is) continue;
    text += text.empty() ? "" : "; ";
    // An object stands for a file's content, which would mean little to the reader.
    text += was.is_object() || is.is_object()
                ? Format("{} has changed", option.key())
                : Format("{} was {} and is now {}", option.key(), show(was), show(is));
  }
  return text;
}

}  // namespace

bool HoldsModel(const std::filesystem::path& folder) {
  return std::filesystem::exists(folder / kWeightsFile) ||
         std::filesystem::exists(folder / kAdapterWeightsFile);
}

RunFolder::RunFolder(std::filesystem::path path, Json request)
    : path_(std::move(path)), request_(std::move(request)) {
  if (std::filesystem::exists(path_)) LockAndInspect();
}

void RunFolder::LockAndInspect() {
  const std::string name = path_.string();
  Require(std::filesystem::is_directory(path_), "--out {} is a file: name a folder", name);
  lock_.emplace(path_, O_RDONLY | O_DIRECTORY);
  // The system drops the lock when its process dies. Some network file systems have no locks.
  Require(flock(lock_->get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK,
          "--out {} is in use by another trainer", name);

  if (!std::filesystem::exists(path_ / kRunFile)) {
    const std::string torn_claim = kRunFile + std::string(AtomicFile::kPartialSuffix);
    for (const auto& entry : std::filesystem::directory_iterator(path_)) {
      Require(entry.path().filename() == torn_claim,
              "--out {} already holds {} and is not a lapidary run: name a new or empty folder",
              name, entry.path().filename().string());
    }
    return;
  }
  if (ListCheckpoints(checkpoints()).empty()) {
    Require(
        !HoldsModel(path_),
        "--out {} already holds a trained model, and no checkpoint to resume: name a new folder",
        name);
    return;
  }

  const Json run = ReadJsonFile(path_ / kRunFile);
  try {
    Require(run.at("version") == kRunVersion, "--out {} was written by a newer lapidary", name);
    Require(run.at("request") == request_,
            "--out {} holds a different run ({}): repeat its command to resume it, or name a new "
            "folder",
            name, Differences(run.at("request"), request_));
    resumed_ = {.recipe = run.at("recipe"),
                .dtype = run.at("dtype") == Name(DType::kBF16) ? DType::kBF16 : DType::kF32,
                .seq_len = run.at("seq_len"),
                .micro_batch_tokens = run.at("micro_batch_tokens"),
                .files = run.at("files")};
  } catch (const Json::exception& error) {
    Fail("{} is damaged: {}", (path_ / kRunFile).string(), error.what());
  }
}

void RunFolder::Claim() {
  if (!lock_) {
    CreateFolder(path_);
    LockAndInspect();
    Require(!resumed_, "--out {} has just been filled by another trainer", path_.string());
  }
  if (resumed_) return;
  WriteJsonFile(path_ / kRunFile, {{"version", kRunVersion}, {"request", request_}});
  // An earlier attempt may have had files that this one lacks.
  RemoveTextFiles(path_);
  for (const char* file : {kConfigFile, kGenerationConfigFile, kAdapterConfigFile}) {
    std::filesystem::remove(path_ / file);
  }
}

void RunFolder::Record(const RunRecord& record) const {
  WriteJsonFile(path_ / kRunFile, {{"version", kRunVersion},
                                   {"request", request_},
                                   {"recipe", record.recipe},
                                   {"dtype", Name(record.dtype)},
                                   {"seq_len", record.seq_len},
                                   {"micro_batch_tokens", record.micro_batch_tokens},
                                   {"files", record.files}});
}

}  // namespace lapidary
