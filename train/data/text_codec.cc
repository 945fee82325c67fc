#include "train/data/text_codec.h"

#include <vector>

#include "util/io/scratch_folder.h"
#include "util/io/template_files.h"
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

TextCodec TextCodec::For(const Corpus& corpus, const ModelFolders& model,
                         const ChatTemplateChoice& chat_template) {
  TextCodec codec;
  if (!chat_template.is_given() && !corpus.has_text()) return codec;
  const Tokenizer& tokenizer = codec.tokenizer.emplace(Tokenizer::Load(model.tokenizer_folder()));
  if (chat_template.is_given() || corpus.has_chats()) {
    codec.format = ChooseChatFormat(chat_template, model.template_folder(), tokenizer, corpus);
  } else {
    codec.unused_format = LoadChatFormatIfUsable(model.template_folder(), tokenizer);
  }
  return codec;
}

TokenCache TextCodec::Tokenize(const Corpus& corpus, Split split, ThreadPool& pool,
                               const fs::path& folder, bool may_write) const {
  const std::optional<ChatFormat>& known = format ? format : unused_format;
  return {corpus, split,    tokenizer ? &*tokenizer : nullptr, known ? &*known : nullptr, pool,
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
