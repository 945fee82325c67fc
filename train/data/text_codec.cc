#include "train/data/text_codec.h"

#include <algorithm>
#include <vector>

#include "backprop/formats/hf_config.h"
#include "util/chat/chat_source.h"
#include "util/io/template_files.h"
#include "util/io/temporary_folders.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

// Relative to the folder.
std::vector<fs::path> ListTextFiles(const fs::path& folder) {
  std::vector<fs::path> files = {kChatTemplateFile,    kProcessorTemplateFile, kToolUseTemplateFile,
                                 kProcessorConfigFile, kImageProcessorFile,    kVideoProcessorFile};
  files.insert(files.end(), kTokenizerFileNames.begin(), kTokenizerFileNames.end());
  std::erase_if(files, [&](const fs::path& file) { return !fs::exists(folder / file); });
  return files;
}

}  // namespace

TextCodec TextCodec::For(const Corpus& corpus, const ModelFolders& model,
                         const ChatTemplateChoice& chat_template,
                         std::span<const std::string> tokens_to_add) {
  TextCodec codec = Load(corpus, model, chat_template, tokens_to_add);
  codec.EndWith(codec.FindBetterEos(model));
  return codec;
}

TextCodec TextCodec::Load(const Corpus& corpus, const ModelFolders& model,
                          const ChatTemplateChoice& chat_template,
                          std::span<const std::string> tokens_to_add) {
  TextCodec codec;
  if (!chat_template.is_given() && !corpus.has_text() && tokens_to_add.empty()) return codec;
  const Tokenizer original = Tokenizer::Load(model.tokenizer_folder());
  const Tokenizer& tokenizer = codec.tokenizer.emplace(original.WithTokens(tokens_to_add));
  for (const std::string& token : tokens_to_add) {
    codec.added_tokens[tokenizer.IdOf(token)] =
        original.IdOf(token) < 0 ? original.Encode(token) : std::vector<int32_t>();
  }
  if (chat_template.is_given() || corpus.has_chats()) {
    codec.format = ChooseChatFormat(chat_template, model.template_folder(), tokenizer, corpus);
  } else {
    codec.unused_format = LoadChatFormatIfUsable(model.template_folder(), tokenizer);
  }
  return codec;
}

std::optional<int32_t> TextCodec::FindBetterEos(const ModelFolders& model) const {
  if (!tokenizer) return std::nullopt;
  std::vector<int32_t> stop_ids = ReadStatedStopIds(model.base.folder);
  if (!model.adapter.empty())
    std::ranges::copy(ReadStatedStopIds(model.adapter), std::back_inserter(stop_ids));
  if (std::ranges::count(stop_ids, tokenizer->eos_id()) > 0) return std::nullopt;
  for (const int32_t id : stop_ids) {
    if (tokenizer->IsControl(id)) return id;
  }
  return std::nullopt;
}

void TextCodec::EndWith(std::optional<int32_t> eos_id) {
  if (!eos_id || !tokenizer) return;
  const Tokenizer ending = tokenizer->WithEos(*eos_id);
  if (format && format->is_default()) {
    tokenizer = ending;
    format = ChatFormat::Default(ending);
  } else {
    text_tokenizer = ending;
  }
}

TokenCache TextCodec::Tokenize(const Corpus& corpus, Split split, ThreadPool& pool,
                               const fs::path& folder, bool may_write) const {
  const std::optional<ChatFormat>& known = format ? format : unused_format;
  const std::optional<Tokenizer>& for_text = ForText();
  return {corpus, split,    for_text ? &*for_text : nullptr, known ? &*known : nullptr, pool,
          folder, may_write};
}

TokenCache TextCodec::TokenizeInPassing(const Corpus& corpus, ThreadPool& pool) const {
  return Tokenize(corpus, Split::kTrain, pool, ScratchFolder().path());
}

ChatFormat PromptingFormat(const ChatTemplateChoice& choice, const ModelFolders& model,
                           const Tokenizer& tokenizer) {
  TextCodec codec = {.tokenizer = tokenizer};
  codec.format = ChooseChatFormat(choice, model.template_folder(), tokenizer);
  codec.EndWith(codec.FindBetterEos(model));
  return *codec.format;
}

void CopyTextFiles(const ModelFolders& model, const fs::path& to) {
  const fs::path& from = model.tokenizer_folder();
  for (const fs::path& file : ListTextFiles(from)) {
    CreateFolder((to / file).parent_path());
    WriteFileAtomically(to / file, ReadFile(from / file));
  }
  RemoveOverriddenChatTemplates(to);
  if (model.template_folder() == from) return;
  if (const auto templates = FindChatTemplates(model.template_folder()))
    SaveChatTemplates(*templates, to);
}

void RemoveTextFiles(const fs::path& folder) {
  for (const fs::path& file : ListTextFiles(folder)) Remove(folder / file);
}

}  // namespace lapidary
