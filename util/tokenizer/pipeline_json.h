#pragma once

#include <string_view>

#include "util/io/json.h"
#include "util/tokenizer/pipeline.h"

// The components of a tokenizer.json. One that is not implemented is refused by name, and `source`
// names the file. A missing field, or one of the wrong type, raises a Json::exception.
namespace lapidary {

Pipeline ReadPipeline(const Json& json, std::string_view source);

// The id that the post-processor puts before text, or null.
Json ReadLeadingId(const Json& json, std::string_view source);

// A tokenizer.json without its tokens, for a pipeline with no Metaspace and no prefix.
Json PipelineToJson(const Pipeline& pipeline);

}  // namespace lapidary
