#include "train/export/hf_export.h"

#include <sys/stat.h>

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "evals/run_facts.h"
#include "train/export/export_settings.h"
#include "util/error.h"
#include "util/io/temporary_folders.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

dev_t DeviceOf(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) FailOnFile("read", path);
  return status.st_dev;
}

// The real place of --out, which one rename must be able to fill.
fs::path ResolveTarget(const fs::path& out) {
  fs::path target = fs::weakly_canonical(fs::absolute(out));
  if (!target.has_filename()) target = target.parent_path();
  if (!fs::exists(fs::symlink_status(target))) return target;
  Require(fs::is_directory(target) && fs::is_empty(target),
          "--out {} already exists: name a new or empty folder", out.string());
  Require(!fs::equivalent(target, ".") && DeviceOf(target) == DeviceOf(target.parent_path()),
          "--out {} is the current folder or a mount point: name a new folder inside it",
          out.string());
  return target;
}

// Appears at --out whole, or not at all.
class NewFolder {
 public:
  explicit NewFolder(const fs::path& out) : target_(ResolveTarget(out)), staging_(target_) {
    if (fs::exists(target_)) fs::permissions(staged(), fs::status(target_).permissions());
  }

  const fs::path& staged() const { return staging_.path(); }
  void Commit() const { Rename(staged(), target_); }

 private:
  fs::path target_;
  StagingFolder staging_;
};

// How to run the model, without the command or the names of the data.
void WriteUsage(const ModelSource& source, std::optional<DType> base_dtype,
                const fs::path& folder) {
  const RunFacts run = RunFactsOf(source);
  const RunFacts facts = {.base_dtype = base_dtype, .trained_on_chats = run.trained_on_chats};
  WriteJsonFile(folder / kRunRecordFile, {{"seq_len", run.seq_len}, {kRunFactsKey, ToJson(facts)}});
}

}  // namespace

ExportReport ExportForTransformers(Backend& backend, ThreadPool& pool, const ModelSource& trained,
                                   const ExportOptions& options) {
  Require<UsageError>(!IsBlock(options.dtype), "--dtype {} needs --format gguf",
                      Name(options.dtype));
  const ExportSettings settings = ExportSettings::Of(trained);
  const ModelSource source = settings.Lengthened(trained);
  const NewFolder folder(options.out);
  const fs::path& staged = folder.staged();

  const auto write = [&](Context& context, std::span<const Parameter> parameters) {
    SaveHfWeights(context, source.config, parameters, options.dtype, staged);
    settings.WriteTextFiles(source, staged);
    WriteTunedHfConfig(source.config, options.dtype, source.generation_folder(), staged);
    if (RunFactsOf(source).trained_on_chats.value_or(false)) WriteUsage(source, {}, staged);
  };
  const auto read_weights = [&](Context& context, const Model& model) {
    LoadHfWeights(context, model.config(), model.parameters(), staged);
  };
  ExportReport report =
      ExportAndCheck(backend, pool, source, options,
                     {.context_length = source.config.max_positions,
                      .rounding = [&](const Parameter&) { return Rounding{options.dtype}; },
                      .write = write,
                      .read_config = [&] { return ReadHfModelConfig(staged); },
                      .read_weights = read_weights});
  folder.Commit();
  return report;
}

void ExportAdapter(const ModelSource& source, const fs::path& out) {
  Require(!source.adapter.empty(),
          "--model {} is a whole model, and has no adapter: use --format hf", source.base.name);
  const NewFolder folder(out);
  for (const char* name :
       {kAdapterConfigFile, kAdapterWeightsFile, kGenerationConfigFile, kBasePinFile}) {
    if (!fs::exists(source.adapter / name)) continue;
    WriteFileAtomically(folder.staged() / name, MappedFile(source.adapter / name).text());
  }
  ExportSettings::Of(source).WriteTextFiles(source, folder.staged());
  WriteUsage(source, source.base_dtype, folder.staged());
  Require(ModelSource::Find(folder.staged()).config == source.config,
          "{} was wrong when read back, and has not been kept", out.string());
  folder.Commit();
}

}  // namespace lapidary
