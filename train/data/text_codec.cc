#include "train/data/text_codec.h"

#include <vector>

#include "util/io/scratch_folder.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

// Relative to the folder.
std::vector<fs::path> ListTextFiles(const fs::path& folder) {
  const fs::path more_templates = "additional_chat_templates";
  std::vector<fs::path> files = {"chat_template.jinja", "chat_template.json",
                                 more_templates / "tool_use.jinja"};
  files.insert(files.end(), kTokenizerFileNames.begin(), kTokenizerFileNames.end());
  std::erase_if(files, [&](const fs::path& file) { return !fs::exists(folder / file); });
  return files;
}

}  // namespace

TextCodec TextCodec::For(const Corpus& corpus, const fs::path& folder,
                         const std::optional<std::string>& chat_template) {
  if (!corpus.has_text()) return {};
  const Tokenizer tokenizer = Tokenizer::Load(folder);
  if (!chat_template && !corpus.has_chats()) return {.tokenizer = tokenizer};
  if (!chat_template)
    return {.tokenizer = tokenizer, .format = ChatFormat::Load(folder, tokenizer)};
  return {.tokenizer = tokenizer,
          .format = *chat_template == "default" ? ChatFormat::Default(tokenizer)
                                                : ChatFormat::FromFile(*chat_template, tokenizer)};
}

TokenCache TextCodec::Tokenize(const Corpus& corpus, Split split, ThreadPool& pool,
                               const fs::path& folder) const {
  return {corpus, split, tokenizer ? &*tokenizer : nullptr, format ? &*format : nullptr,
          pool,   folder};
}

TokenCache TextCodec::TokenizeInPassing(const Corpus& corpus, ThreadPool& pool) const {
  return Tokenize(corpus, Split::kTrain, pool, ScratchFolder().path());
}

void CopyTextFiles(const fs::path& from, const fs::path& to) {
  for (const fs::path& file : ListTextFiles(from)) {
    CreateFolder((to / file).parent_path());
    WriteFileAtomically(to / file, ReadFile(from / file));
  }
}

void RemoveTextFiles(const fs::path& folder) {
  for (const fs::path& file : ListTextFiles(folder)) fs::remove(folder / file);
}

}  // namespace lapidary
