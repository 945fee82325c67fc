#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "evals/model_source.h"
#include "train/data/chat_template_choice.h"
#include "train/data/token_cache.h"
#include "util/chat/chat_format.h"

namespace lapidary {

// As much of a model's tokenizer and chat format as some data needs.
struct TextCodec {
  // The three below, in turn.
  static TextCodec For(const Corpus& corpus, const ModelFolders& model,
                       const ChatTemplateChoice& chat_template,
                       std::span<const std::string> tokens_to_add = {});

  // With the EOS that the tokenizer names.
  static TextCodec Load(const Corpus& corpus, const ModelFolders& model,
                        const ChatTemplateChoice& chat_template,
                        std::span<const std::string> tokens_to_add);
  // The model's first stop token, if the tokenizer names an EOS at which the model does not stop,
  // as those of some base models do.
  std::optional<int32_t> FindBetterEos(const ModelFolders& model) const;
  // Ends text records and the default template's replies with that token. Any other template keeps
  // the EOS that it was written for.
  void EndWith(std::optional<int32_t> eos_id);

  const std::optional<Tokenizer>& ForText() const {
    return text_tokenizer ? text_tokenizer : tokenizer;
  }
  TokenCache Tokenize(const Corpus& corpus, Split split, ThreadPool& pool,
                      const std::filesystem::path& folder, bool may_write = true) const;
  // The training split, in files that are removed at once and live on only as the mapping, so that
  // a kill leaves nothing.
  TokenCache TokenizeInPassing(const Corpus& corpus, ThreadPool& pool) const;

  std::optional<Tokenizer> tokenizer;
  std::optional<ChatFormat> format;
  // The model's own, where the data needs none. It serves to notice text that is a rendered chat.
  std::optional<ChatFormat> unused_format;
  // Takes the place of `tokenizer` for text records, if they are to end with another EOS.
  std::optional<Tokenizer> text_tokenizer;
  // The ids of the tokens to add, each with the ids that used to spell it, unless it was there
  // before.
  std::map<int32_t, std::vector<int32_t>> added_tokens;
};

// The format in which to prompt the model. It is the one that training would use.
ChatFormat PromptingFormat(const ChatTemplateChoice& choice, const ModelFolders& model,
                           const Tokenizer& tokenizer);

// The model's tokenizer and chat template, if it has them.
void CopyTextFiles(const ModelFolders& model, const std::filesystem::path& to);
void RemoveTextFiles(const std::filesystem::path& folder);

}  // namespace lapidary
