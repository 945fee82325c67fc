#include "train/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <utility>

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "train/agreement.h"
#include "train/checkpoint.h"
#include "train/data/data_files.h"
#include "train/data/text_codec.h"
#include "util/error.h"

namespace lapidary {
namespace {

constexpr int kRunVersion = 1;

}  // namespace

bool HoldsModel(const std::filesystem::path& folder) {
  return std::filesystem::exists(folder / kWeightsFile) ||
         std::filesystem::exists(folder / kAdapterWeightsFile);
}

RunFolder::RunFolder(std::filesystem::path path, Json request, Ranks& ranks)
    : path_(std::move(path)), request_(std::move(request)), leads_(ranks.seat().leads()) {
  const Json run =
      FromLead(ranks, leads_ && std::filesystem::exists(path_) ? LockAndInspect() : Json());
  if (run.is_null()) return;
  const std::string name = path_.string();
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

Json RunFolder::LockAndInspect() {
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
    return nullptr;
  }
  if (ListCheckpoints(checkpoints()).empty()) {
    Require(
        !HoldsModel(path_),
        "--out {} already holds a trained model, and no checkpoint to resume: name a new folder",
        name);
    return nullptr;
  }

  const Json run = ReadJsonFile(path_ / kRunFile);
  Require(run.is_object(), "{} is damaged", (path_ / kRunFile).string());
  return run;
}

void RunFolder::RequireShared() const {
  // NFS remembers that a name was missing, until the folder that holds it is opened again.
  for (const auto& folder :
       {std::filesystem::absolute(path_ / kRunFile).parent_path().parent_path(), path_, cache(),
        checkpoints()}) {
    std::error_code missing;
    const std::filesystem::directory_iterator opened(folder, missing);
  }
  const std::filesystem::path file = path_ / kRunFile;
  Require(std::filesystem::exists(file) && ReadJsonFile(file).value("request", Json()) == request_,
          "--out {} is not the folder that rank 0 wrote to: name one that all the hosts share",
          path_.string());
}

void RunFolder::Claim() {
  if (!leads_) return;
  if (!lock_) {
    CreateFolder(path_);
    Require(LockAndInspect().is_null(), "--out {} has just been filled by another trainer",
            path_.string());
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
  if (!leads_) return;
  WriteJsonFile(path_ / kRunFile, {{"version", kRunVersion},
                                   {"request", request_},
                                   {"recipe", record.recipe},
                                   {"dtype", Name(record.dtype)},
                                   {"seq_len", record.seq_len},
                                   {"micro_batch_tokens", record.micro_batch_tokens},
                                   {"files", record.files}});
}

}  // namespace lapidary
