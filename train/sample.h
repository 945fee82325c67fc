#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "evals/model_source.h"
#include "train/data/text_codec.h"
#include "util/text/chat.h"

namespace lapidary {

// One prompt, on which a model is shown before and after fine-tuning.
struct Sample {
  // The opening of a chat, held out if any is. For text, the model starts from nothing. Records of
  // input_ids give no sample.
  static std::optional<Sample> Choose(const Corpus& corpus, const TextCodec& codec,
                                      int64_t seq_len);

  // Loads the model and logs its likeliest answer, under a short heading.
  void Show(std::string_view heading, Backend& backend, DType dtype,
            const ModelSource& source) const;

  TextCodec codec;
  std::optional<Chat> prompt;
  std::string wanted;  // The data's own reply.
};

}  // namespace lapidary
