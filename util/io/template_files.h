#pragma once

// Where a model's folder may keep chat templates, besides in tokenizer_config.json.
namespace lapidary {

inline constexpr const char* kChatTemplateFile = "chat_template.jinja";
inline constexpr const char* kToolUseTemplateFile = "additional_chat_templates/tool_use.jinja";
inline constexpr const char* kProcessorTemplateFile = "chat_template.json";
// What a multimodal model needs to prepare images and sound. They go along with the template.
inline constexpr const char* kProcessorConfigFile = "processor_config.json";
inline constexpr const char* kImageProcessorFile = "preprocessor_config.json";
inline constexpr const char* kVideoProcessorFile = "video_preprocessor_config.json";

}  // namespace lapidary
