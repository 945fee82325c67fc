// The messages are protocol buffers, whose field numbers are those of TensorBoard's event.proto,
// summary.proto and tensor.proto.

#include "train/watch/event_log.h"

#include <bit>
#include <chrono>

#include "util/format.h"

namespace lapidary {
namespace {

template <typename T>
std::string BytesOfValue(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string MaskedCrc(std::string_view data) {
  uint32_t crc = ~0U;
  for (const char byte : data) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82F63B78);
  }
  return BytesOfValue<uint32_t>(std::rotr(~crc, 15) + 0xA282EAD8);
}

std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// Fields of each wire type.
std::string Integer(int field, uint64_t value) { return Varint(field << 3) + Varint(value); }
std::string Double(int field, double value) { return Varint(field << 3 | 1) + BytesOfValue(value); }
std::string Bytes(int field, const std::string& value) {
  return Varint(field << 3 | 2) + Varint(value.size()) + value;
}
std::string Float(int field, float value) { return Varint(field << 3 | 5) + BytesOfValue(value); }

double Now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string Event(int64_t step, const std::string& content) {
  return FrameRecord(Double(1, Now()) + Integer(2, step) + content);
}

// TensorBoard renders Markdown, in which only indented lines stay text.
std::string TextValue(std::string_view text) {
  constexpr int kStringType = 7;
  std::string indented = "    ";
  for (const char byte : text)
    indented += byte == '\n' || byte == '\r' ? "\n    " : std::string(1, byte);
  return Bytes(9, Bytes(1, Bytes(1, "text"))) +
         Bytes(8, Integer(1, kStringType) + Bytes(2, "") + Bytes(8, indented));
}

// TensorBoard reads a folder's files in the order of their names.
std::filesystem::path NewFileIn(const std::filesystem::path& folder) {
  CreateFolder(folder);
  return folder / Format("events.out.tfevents.{:.6f}", Now());
}

}  // namespace

std::string FrameRecord(std::string_view data) {
  const std::string length = BytesOfValue<uint64_t>(data.size());
  return Format("{}{}{}{}", length, MaskedCrc(length), data, MaskedCrc(data));
}

EventLog::EventLog(const std::filesystem::path& folder, int64_t first_step)
    : file_(NewFileIn(folder), 0) {
  constexpr int kSessionStart = 1;
  file_.Write(Event(0, Bytes(3, "brain.Event:2")) +
              Event(first_step, Bytes(7, Integer(1, kSessionStart))));
}

void EventLog::Append(int64_t step, const Json& values) {
  std::string summary;
  for (const auto& [tag, value] : values.get_ref<const Json::object_t&>()) {
    if (value.is_number()) summary += Bytes(1, Bytes(1, tag) + Float(2, value.get<float>()));
    if (value.is_string()) summary += Bytes(1, Bytes(1, tag) + TextValue(value.get<std::string>()));
  }
  file_.Write(Event(step, Bytes(5, summary)));
}

}  // namespace lapidary
