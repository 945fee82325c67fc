#include "evals/run_facts.h"

#include "util/error.h"
#include "util/io/template_files.h"
#include "util/option_table.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

template <typename AnyFacts, typename Visit>
void ForEachPlainFact(AnyFacts& facts, const Visit& visit) {
  visit("command", facts.command);
  visit("base", facts.base);
  visit("data", facts.data);
  visit("val_data", facts.val_data);
  visit("prompt_column", facts.prompt_column);
  visit("response_column", facts.response_column);
  visit("text_column", facts.text_column);
  visit("label_column", facts.label_column);
  visit("label_separator", facts.label_separator);
  visit("reference", facts.reference);
  visit("rewards", facts.rewards);
  visit("pattern", facts.pattern);
}

// A fine-tune has its base's template in any case, but notes it in the request only if it uses it.
bool UsedChatTemplate(const Json& request, const std::filesystem::path& folder) {
  return request.contains("--model") ? request.contains("the chat template")
                                     : std::filesystem::exists(folder / kChatTemplateFile);
}

}  // namespace

Json ToJson(const RunFacts& facts) {
  Json json = Json::object();
  ForEachPlainFact(facts, [&](const char* name, const auto& fact) {
    if (!fact.empty()) json[name] = fact;
  });
  if (facts.base_dtype) json["base_dtype"] = Name(*facts.base_dtype);
  if (facts.beta) json["beta"] = *facts.beta;
  if (facts.trained_on_chats) json["trained_on_chats"] = *facts.trained_on_chats;
  if (facts.system_prompt) json["system_prompt"] = *facts.system_prompt;
  return Json::parse(ToJsonLine(json));  // A path need not be UTF-8, but JSON must.
}

RunFacts ReadRunFacts(const std::filesystem::path& model_folder) {
  std::error_code unknown;
  const bool is_checkpoint = std::filesystem::is_regular_file(model_folder, unknown) &&
                             model_folder.extension() == ".safetensors";
  const std::filesystem::path file =
      (is_checkpoint ? model_folder.parent_path() / ".." : model_folder) / kRunRecordFile;
  if (model_folder.empty() || !std::filesystem::exists(file, unknown)) return {};
  const Json run = ReadJsonFile(file);
  RunFacts facts = {.is_run = true};
  try {
    const Json json = run.value(kRunFactsKey, Json::object());
    ForEachPlainFact(facts, [&](const char* name, auto& fact) {
      if (json.contains(name)) json[name].get_to(fact);
    });
    if (json.contains("trained_on_chats"))
      facts.trained_on_chats = json["trained_on_chats"].get<bool>();
    if (json.contains("beta")) facts.beta = json["beta"].get<double>();
    if (json.contains("system_prompt"))
      facts.system_prompt = json["system_prompt"].get<std::string>();
    facts.model_steps = run.value("model_steps", int64_t{0});
    facts.ruin = run.value(kRuinKey, "");
    // A run that recorded no facts still shows these three.
    if (!run.contains(kRunFactsKey) && run.contains("request"))
      facts.trained_on_chats = UsedChatTemplate(run["request"], file.parent_path());
    facts.seq_len = run.value("seq_len", int64_t{0});
    facts.base_dtype = ParseDType(
        json.value("base_dtype", run.value("request", Json::object()).value("--base-dtype", "")));
  } catch (const Json::exception& error) {
    Fail("{} is damaged: {}", file.string(), error.what());
  }
  return facts;
}

std::string ChooseSystemPrompt(const std::optional<std::string>& system, const RunFacts& run) {
  if (!system) return run.system_prompt.value_or("");
  Require<UsageError>(FindInvalidUtf8(*system) == std::string::npos, "--system is not UTF-8 text");
  return *system;
}

}  // namespace lapidary
