#include "train/run/run_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "train/data/text_codec.h"
#include "train/data/word_list.h"
#include "train/run/agreement.h"
#include "util/error.h"
#include "util/io/file_checksum.h"
#include "util/job.h"
#include "util/log.h"
#include "util/stopwatch.h"

namespace lapidary {
namespace {

constexpr int kRunVersion = 1;

// Ranks outlive a launcher that is stopped, to save, so a user may well be back before they end.
void Lock(const Descriptor& folder, const std::string& name, bool has_other_ranks) {
  constexpr double kPatienceSeconds = 60;
  const Stopwatch waited;
  for (bool has_said = false; !TryToLock(folder); has_said = true) {
    if (!IsHolderLingering(folder) || waited.Seconds() > kPatienceSeconds) {
      Require(TryToLock(folder), "--out {} is in use by another trainer", name);
      break;
    }
    if (!has_said) Log("waiting for the ranks that use {} to end", name);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  if (has_other_ranks) MarkAsLingering(folder);
}

// An option that spells out what the run chose anyway changes nothing.
Json WithoutSpeltOutChoices(Json request, const Json& run) {
  Json chosen = run.at("recipe");
  chosen["seq_len"] = run.at("seq_len");
  for (const auto& choice : chosen.items()) {
    const std::string option = FlagOf(choice.key());
    if (!run.at("request").contains(option) && request.value(option, Json()) == choice.value())
      request.erase(option);
  }
  return request;
}

// Once they have been turned into steps, they may be left out, or give way to --steps or --epochs.
Json WithRecordedMinutes(Json request, const Json& run) {
  constexpr const char* kMinutes = "--minutes";
  if (run.at("request").contains(kMinutes)) request.emplace(kMinutes, run["request"][kMinutes]);
  return request;
}

Json WithoutData(Json request) {
  request.erase(kDataRequest);
  return request;
}

std::string FirstChangedFile(const Json& recorded, const FileDigests& files) {
  for (size_t index = 0; index < files.size(); ++index) {
    if (index == recorded.size() || recorded.at(index) != files[index].second)
      return Format("; the first file that differs is {}", files[index].first.string());
  }
  return recorded.size() > files.size() ? Format("; there were {} files", recorded.size()) : "";
}

bool IsOpenAs(const std::filesystem::path& path, int descriptor) {
  struct stat named{};
  struct stat opened{};
  return stat(path.c_str(), &named) == 0 && fstat(descriptor, &opened) == 0 &&
         named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

// One that tee or a batch system writes can only be known by its name.
bool IsLog(const std::filesystem::path& path) {
  const std::filesystem::path extension = path.extension();
  return extension == ".log" || extension == ".out" || extension == ".err" ||
         path.stem() == "log" || path.filename() == "logs" || IsOpenAs(path, STDOUT_FILENO) ||
         IsOpenAs(path, STDERR_FILENO);
}

bool IsClutter(const std::string& name) {
  return name.starts_with('.') || name == "lost+found" || name == "Thumbs.db" ||
         name == "desktop.ini";
}

std::filesystem::path WeightsIn(const std::filesystem::path& folder) {
  return folder / (IsAdapterFolder(folder) ? kAdapterWeightsFile : kWeightsFile);
}

constexpr const char* kPlainSplitKey = "splits_plainly";

bool HasPlainSplit(const Json& run) {
  return run.contains("recipe") && (!run.contains(kRunFactsKey) || run.contains(kPlainSplitKey));
}

RunRecord ReadRecord(const Json& run, bool data_is_same) {
  RunRecord record;
  record.hyperparameters = run.at("recipe");
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kInt16, DType::kInt8}) {
    if (run.at("dtype") == Name(dtype)) record.dtype = dtype;
  }
  record.seq_len = run.at("seq_len");
  record.micro_batch_tokens = run.at("micro_batch_tokens");
  record.files = run.at("files");
  record.first_steps = run.at("first_steps");
  record.validation_stride = std::max<int64_t>(1, run.value("validation_stride", 1));
  if (run.contains("eval_every")) record.eval_every = run["eval_every"].get<int64_t>();
  record.model_steps = run.at("model_steps");
  record.splits_plainly = HasPlainSplit(run);
  record.ruin = run.value(kRuinKey, "");
  record.chosen_step = run.value("chosen_step", record.model_steps);
  if (run.contains("model_checksum")) record.model_checksum = run["model_checksum"].get<uint64_t>();
  if (data_is_same && run.contains("start_loss")) {
    Losses& losses = record.start_losses.emplace(Losses{.training = run["start_loss"]});
    if (run.contains("start_val_loss")) losses.validation = run["start_val_loss"].get<double>();
  }
  return record;
}

// Null if the folder has none.
Json ReadRunToResume(const std::filesystem::path& folder) {
  const bool has_run = std::filesystem::is_regular_file(folder / kRunRecordFile) &&
                       !ListCheckpoints(folder / kCheckpointsFolder).empty();
  return has_run ? ReadJsonFile(folder / kRunRecordFile) : Json();
}

}  // namespace

bool SplitsPlainly(const std::filesystem::path& folder) {
  return HasPlainSplit(ReadRunToResume(folder));
}

Json RecordedDataFingerprint(const std::filesystem::path& folder) {
  const Json run = ReadRunToResume(folder);
  const auto place = Json::json_pointer("/request") / kDataRequest / "fingerprint";
  return run.contains(place) ? run[place] : Json();
}

bool MayHoldLog(const std::filesystem::path& folder) {
  // `tee` writes under any name, so whatever is unlike a run's own files counts.
  const auto may_be_log = [](const std::filesystem::directory_entry& entry) {
    const std::filesystem::path& path = entry.path();
    const bool is_like_ours =
        entry.is_directory()
            ? IsAmong(path.filename().string(), " cache checkpoints kept tensorboard lost+found ")
            : IsAmong(path.extension().string(), " .html .jinja .json .jsonl .model .safetensors ");
    return !is_like_ours || IsLog(path);
  };
  return std::ranges::any_of(std::filesystem::directory_iterator(folder), may_be_log);
}

RunFolder::RunFolder(std::filesystem::path path, Json request, ProcessGroup& ranks,
                     FileDigests data_files, bool data_may_differ)
    : path_(std::move(path)),
      request_(std::move(request)),
      data_files_(std::move(data_files)),
      is_main_(ranks.rank_info().is_main()),
      has_other_ranks_(ranks.rank_info().ranks > 1) {
  const Json run =
      FromMainRank(ranks, is_main_ && std::filesystem::exists(path_) ? LockAndInspect() : Json());
  if (run.is_null()) return;
  const std::string name = path_.string();
  try {
    Require(run.at("version") == kRunVersion, "--out {} was written by a newer lapidary", name);
    request_ = WithRecordedMinutes(WithoutSpeltOutChoices(request_, run), run);
    const bool rest_is_same = WithoutData(run.at("request")) == WithoutData(request_);
    Require(run.at("request") == request_ || (rest_is_same && data_may_differ),
            "--out {} holds a different run ({}{}): repeat its command to resume it, or name a new "
            "folder{}",
            name, Differences(run.at("request"), request_),
            FirstChangedFile(run.at("data_digests"), data_files_),
            rest_is_same
                ? Format(". To go on with the data as it is read now, add --allow-changed-data")
                : "");
    resumed_ = ReadRecord(run, /*data_is_same=*/run.at("request") == request_);
  } catch (const Json::exception& error) {
    Fail("{} is damaged: {}", (path_ / kRunRecordFile).string(), error.what());
  }
}

Json RunFolder::LockAndInspect() {
  const std::string name = path_.string();
  Require(std::filesystem::is_directory(path_), "--out {} is a file: name a folder", name);
  lock_.emplace(path_, O_RDONLY | O_DIRECTORY);
  Lock(*lock_, name, has_other_ranks_);

  if (!std::filesystem::exists(path_ / kRunRecordFile)) {
    const std::string torn_claim = kRunRecordFile + std::string(AtomicFile::kPartialSuffix);
    for (const auto& entry : std::filesystem::directory_iterator(path_)) {
      const std::string held = entry.path().filename();
      Require(held == torn_claim || IsClutter(held) || IsLog(entry),
              "--out {} already holds {} and is not a lapidary run: name a new or empty folder",
              name, held);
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

  const Json run = ReadJsonFile(path_ / kRunRecordFile);
  Require(run.is_object(), "{} is damaged", (path_ / kRunRecordFile).string());
  return run;
}

void RunFolder::RequireShared() const {
  // NFS remembers that a name was missing, until the folder that holds it is opened again.
  for (const auto& folder :
       {std::filesystem::absolute(path_ / kRunRecordFile).parent_path().parent_path(), path_,
        cache(), checkpoints()}) {
    std::error_code missing;
    const std::filesystem::directory_iterator opened(folder, missing);
  }
  const std::filesystem::path file = path_ / kRunRecordFile;
  Require(std::filesystem::exists(file) && WithoutData(ReadJsonFile(file).value(
                                               "request", Json::object())) == WithoutData(request_),
          "--out {} is not the folder that rank 0 wrote to: name one that all the hosts share",
          path_.string());
}

void RunFolder::Claim() {
  if (!is_main_) return;
  if (!lock_) {
    CreateFolder(path_);
    Require(LockAndInspect().is_null(), "--out {} has just been filled by another trainer",
            path_.string());
  }
  if (resumed_) return;
  if (std::filesystem::exists(path_ / kRunRecordFile))
    Log("{} holds a run that has no checkpoint, so training starts from the beginning",
        path_.string());
  for (const auto& best : ListCheckpoints(checkpoints(), CheckpointKind::kBest)) Remove(best);
  WriteJsonFile(path_ / kRunRecordFile, {{"version", kRunVersion}, {"request", request_}});
  // An earlier attempt may have had files that this one lacks.
  RemoveTextFiles(path_);
  for (const char* file : {kConfigFile, kGenerationConfigFile, kAdapterConfigFile, kBasePinFile}) {
    Remove(path_ / file);
  }
}

void RunFolder::Record(const RunRecord& record) const {
  if (!is_main_) return;
  Json digests = Json::array();
  for (const auto& [path, digest] : data_files_) digests.push_back(digest);
  Json run = {{"version", kRunVersion},
              {"request", request_},
              {"recipe", record.hyperparameters},
              {"dtype", Name(record.dtype)},
              {"seq_len", record.seq_len},
              {"micro_batch_tokens", record.micro_batch_tokens},
              {"files", record.files},
              {"data_digests", digests},
              {"first_steps", record.first_steps},
              {"model_steps", record.model_steps},
              {"chosen_step", record.chosen_step},
              {kRunFactsKey, ToJson(record.facts)}};
  if (record.splits_plainly) run[kPlainSplitKey] = true;
  if (record.validation_stride > 1) run["validation_stride"] = record.validation_stride;
  if (record.eval_every) run["eval_every"] = *record.eval_every;
  if (!record.ruin.empty()) run[kRuinKey] = record.ruin;
  if (record.model_checksum) run["model_checksum"] = *record.model_checksum;
  if (const auto& losses = record.start_losses) {
    run["start_loss"] = losses->training;
    if (losses->validation) run["start_val_loss"] = *losses->validation;
  }
  WriteJsonFile(path_ / kRunRecordFile, run);
}

void RunFolder::RecordModel(RunRecord record, int64_t steps_done, int64_t chosen_step) const {
  record.ruin.clear();
  record.model_steps = steps_done;
  record.chosen_step = chosen_step;
  record.model_checksum = ChecksumOfFile(WeightsIn(path_));
  Require(record.model_checksum.has_value(), "{} cannot be read back from its disk",
          WeightsIn(path_).string());
  Record(record);
}

bool RunFolder::HasModel(const RunRecord& record, int64_t steps_done, int64_t chosen_step) const {
  if (record.model_steps != steps_done || record.chosen_step != chosen_step || !HoldsModel(path_))
    return false;
  if (!record.model_checksum || record.model_checksum == ChecksumOfFile(WeightsIn(path_)))
    return true;
  Log("{} is not as it was saved, so it is written again", WeightsIn(path_).string());
  return false;
}

void RunFolder::RemoveCache() const {
  if (!is_main_ || !std::filesystem::exists(cache())) return;
  for (const auto& file :
       std::vector<std::filesystem::path>(std::filesystem::directory_iterator(cache()), {})) {
    // NFS renames a file that is still open, and removes it later.
    if (!file.filename().string().starts_with(".nfs")) Remove(file);
  }
  if (std::filesystem::is_empty(cache())) Remove(cache());
}

}  // namespace lapidary
