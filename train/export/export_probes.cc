#include "train/export/export_probes.h"

#include <algorithm>

#include "train/data/dataset.h"
#include "train/data/text_codec.h"
#include "util/chat/chat.h"
#include "util/chat/chat_source.h"
#include "util/error.h"
#include "util/log.h"

namespace lapidary {
namespace {

using Prompts = std::vector<std::vector<int32_t>>;

Prompts ChatPrompts(const ModelSource& source) {
  const ChatFormat format =
      ChatFormat::Load(source.template_folder(), Tokenizer::Load(source.tokenizer_folder()));
  Prompts prompts;
  for (const char* question : {"What can you help me with?", "Why is the sky blue?",
                               "My order has not arrived. What should I do?",
                               "Write a function that adds two numbers.", "What is 17 times 6?"}) {
    Chat chat;
    chat.messages.push_back({{"role", "user"}, {"content", question}});
    prompts.push_back(format.EncodePrompt(chat));
  }
  return prompts;
}

}  // namespace

std::vector<Probe> ProbesFromData(const std::vector<std::filesystem::path>& data,
                                  const ModelSource& source, int64_t capacity, ThreadPool& pool) {
  constexpr int64_t kScored = 256;
  constexpr int64_t kMostExamples = 32;
  const Corpus corpus({.data = data, .val_fraction = 0});
  const TokenCache tokens = TextCodec::For(corpus, source, {}).TokenizeInPassing(corpus, pool);
  tokens.RequireIdsBelow(source.config.vocab_size);
  const Dataset dataset(tokens, capacity);

  std::vector<Probe> probes;
  int64_t scored = 0;
  for (int64_t index = 0; index < std::min(dataset.size(), kMostExamples) && scored < kScored;
       ++index) {
    const auto [ids, labels] = dataset.At(Random(0).Shuffled(dataset.size(), index));
    const auto first = std::find_if(labels.begin() + 1, labels.end(),
                                    [](int32_t label) { return label != kUnscored; });
    const auto count = std::min<int64_t>(
        {std::find(first, labels.end(), kUnscored) - first, Probe::kMaxScored, kScored - scored});
    const int64_t fed = first - labels.begin() + count - 1;
    probes.push_back({.tokens = {ids.begin(), ids.begin() + fed}, .scored = count});
    scored += count;
  }
  return probes;
}

Prompts DefaultPrompts(const ModelSource& source, int64_t capacity) {
  const ModelConfig& config = source.config;
  Prompts prompts;
  try {
    if (HasChatTemplate(source.template_folder())) prompts = ChatPrompts(source);
  } catch (const Error& error) {
    Log("the check does without the chat template, since {}", error.what());
  }
  std::erase_if(prompts, [&](const std::vector<int32_t>& prompt) {
    return prompt.empty() || std::ssize(prompt) > capacity ||
           std::ranges::max(prompt) >= config.vocab_size;
  });
  if (!prompts.empty()) return prompts;
  if (config.bos_id >= 0) return {{config.bos_id}};
  return {{config.eos_ids.empty() ? 0 : config.eos_ids.front()}};
}

}  // namespace lapidary
