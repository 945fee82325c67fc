#include "train/data/text_codec.h"

#include <vector>

#include "util/io/scratch_folder.h"
#include "util/io/template_files.h"
#include "util/log.h"
#include "util/text/chat_source.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

// Relative to the folder.
std::vector<fs::path> ListTextFiles(const fs::path& folder) {
  std::vector<fs::path> files = {kChatTemplateFile, kProcessorTemplateFile, kToolUseTemplateFile};
  files.insert(files.end(), kTokenizerFileNames.begin(), kTokenizerFileNames.end());
  std::erase_if(files, [&](const fs::path& file) { return !fs::exists(folder / file); });
  return files;
}

}  // namespace

ChatFormat ChooseChatFormat(const std::optional<std::string>& choice, const fs::path& folder,
                            const Tokenizer& tokenizer) {
  if (choice)
    return *choice == "default" ? ChatFormat::Default(tokenizer)
                                : ChatFormat::FromFile(*choice, tokenizer);
  if (folder.empty()) return ChatFormat::Default(tokenizer);
  if (!HasChatTemplate(folder)) Log("the model has no chat template, so the plain default is used");
  return ChatFormat::Load(folder, tokenizer);
}

TextCodec TextCodec::For(const Corpus& corpus, const ModelFolders& model,
                         const std::optional<std::string>& chat_template) {
  if (!chat_template && !corpus.has_text()) return {};
  const Tokenizer tokenizer = Tokenizer::Load(model.tokenizer_folder());
  if (!chat_template && !corpus.has_chats()) return {.tokenizer = tokenizer};
  return {.tokenizer = tokenizer,
          .format = ChooseChatFormat(chat_template, model.template_folder(), tokenizer)};
}

TokenCache TextCodec::Tokenize(const Corpus& corpus, Split split, ThreadPool& pool,
                               const fs::path& folder, bool may_write) const {
  return {corpus, split,    tokenizer ? &*tokenizer : nullptr, format ? &*format : nullptr, pool,
          folder, may_write};
}

TokenCache TextCodec::TokenizeInPassing(const Corpus& corpus, ThreadPool& pool) const {
  return Tokenize(corpus, Split::kTrain, pool, ScratchFolder().path());
}

void CopyTextFiles(const ModelFolders& model, const fs::path& to) {
  const fs::path& from = model.tokenizer_folder();
  for (const fs::path& file : ListTextFiles(from)) {
    CreateFolder((to / file).parent_path());
    WriteFileAtomically(to / file, ReadFile(from / file));
  }
  if (model.template_folder() == from) return;
  if (const auto templates = FindChatTemplates(model.template_folder()))
    SaveChatTemplates(*templates, to);
}

void RemoveTextFiles(const fs::path& folder) {
  for (const fs::path& file : ListTextFiles(folder)) Remove(folder / file);
}

}  // namespace lapidary
