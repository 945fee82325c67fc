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

  // Loads the model and logs its likeliest answer, under a short heading. A failure is only
  // logged: the run matters more than its sample.
  void Show(std::string_view heading, Backend& backend, DType dtype,
            std::optional<DType> base_dtype, const std::string& model) const;

  TextCodec codec;
  std::optional<Chat> prompt;
  bool parse_special = false;
  std::string wanted;  // The data's own reply.
};

}  // namespace lapidary
