#include "train/export/export_settings.h"

#include <algorithm>

#include "evals/run_facts.h"
#include "train/data/text_codec.h"
#include "util/chat/chat_renderer.h"
#include "util/error.h"
#include "util/job.h"

namespace lapidary {
namespace {

jinja::Template WithSystemPrompt(const jinja::Template& chat_template, const Tokenizer& tokenizer,
                                 const std::string& prompt) {
  const auto probe = ChatRenderer(chat_template, tokenizer, /*needs_tools=*/false)
                         .TryProbe(ProbeMessages({"system", "user", "assistant"}));
  // As in training, a system message that the template cannot take starts the user's turn.
  const std::string messages =
      probe && probe->Find(ChatPart::Kind::kContent, 0) != nullptr
          ? Format("[{{'role': 'system', 'content': {}}}] + messages", Json(prompt).dump())
          : Format("[{{'role': 'user', 'content': {} + messages[0].content}}] + messages[1:]",
                   Json(prompt + "\n\n").dump());
  return {
      Format(
          "{{%- if messages and messages[0].role == 'user' and not ({0} is defined and {0}) %}}\n"
          "  {{%- set messages = {1} %}}\n{{%- endif %}}\n{2}",
          kOmitSystemPromptArgument, messages, chat_template.source()),
      chat_template.name()};
}

}  // namespace

RunFacts RunFactsOf(const ModelSource& source) {
  return ReadRunFacts(source.adapter.empty() ? source.base.folder : source.adapter);
}

void WriteUsage(const ModelSource& source, std::optional<DType> base_dtype,
                const std::filesystem::path& folder) {
  const RunFacts run = RunFactsOf(source);
  RunFacts facts = {.base_dtype = base_dtype, .trained_on_chats = run.trained_on_chats};
  if (source.config.classifier.present()) {
    facts.prompt_column = run.prompt_column;
    facts.label_column = run.label_column;
    facts.label_separator = run.label_separator;
  }
  WriteJsonFile(folder / kRunRecordFile, {{"seq_len", run.seq_len}, {kRunFactsKey, ToJson(facts)}});
}

ExportSettings ExportSettings::Of(const ModelSource& source) {
  const RunFacts facts = RunFactsOf(source);
  return {.system_prompt = facts.system_prompt.value_or(""), .trained_length = facts.seq_len};
}

ModelSource ExportSettings::Lengthened(ModelSource source) const {
  source.config.max_positions = std::max(source.config.max_positions, trained_length);
  return source;
}

std::optional<ChatTemplates> ExportSettings::Templates(const ModelSource& source) const {
  std::optional<ChatTemplates> templates = FindChatTemplates(source.template_folder());
  if (!templates || system_prompt.empty()) return templates;
  const Tokenizer tokenizer = TokenizerOf(source);
  auto& [usual, tool_use] = *templates;
  usual = WithSystemPrompt(usual, tokenizer, system_prompt);
  if (tool_use) tool_use = WithSystemPrompt(*tool_use, tokenizer, system_prompt);
  return templates;
}

void ExportSettings::WriteTextFiles(const ModelSource& source,
                                    const std::filesystem::path& folder) const {
  CopyTextFiles(source, folder);
  if (system_prompt.empty()) return;  // The template may then be beyond our interpreter.
  if (const auto templates = Templates(source)) SaveChatTemplates(*templates, folder);
}

Tokenizer TokenizerOf(const ModelSource& source) {
  const auto load = [&] {
    return std::make_shared<Tokenizer>(Tokenizer::Load(source.tokenizer_folder()));
  };
  Job* const job = Job::Current();
  if (job == nullptr) return *load();
  return *std::static_pointer_cast<Tokenizer>(job->Keep(source.tokenizer_folder(), load));
}

}  // namespace lapidary
