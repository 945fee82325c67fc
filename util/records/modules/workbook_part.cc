#include "util/records/modules/workbook_part.h"

#include <archive.h>
#include <archive_entry.h>
#include <expat.h>
#include <strings.h>

#include <format>
#include <new>
#include <stdexcept>
#include <utility>

#include "util/records/raw_record.h"

namespace lapidary {
namespace {

constexpr int kBlockBytes = 64 << 10;

std::string_view WithoutPrefix(std::string_view name) { return name.substr(name.find(':') + 1); }

[[noreturn]] void FailOnZip(archive* zip) {
  const char* const cause = archive_error_string(zip);
  throw std::runtime_error(std::format("it is damaged, cut short or locked with a password ({})",
                                       cause != nullptr ? cause : "as a zip archive"));
}

}  // namespace

std::string_view Attributes::operator[](std::string_view name) const {
  for (const char** pair = pairs_; *pair != nullptr; pair += 2) {
    if (WithoutPrefix(pair[0]) == name) return pair[1];
  }
  return {};
}

template <typename Handler, typename... Arguments>
void WorkbookPart::Call(const Handler& handler, Arguments... arguments) {
  constexpr size_t kMaxDepth = 128;
  if (failure_) return;
  try {
    if (depth_ > kMaxDepth) throw std::runtime_error(name_ + " nests too deeply");
    if (handler) handler(arguments...);
  } catch (...) {
    failure_ = std::current_exception();
    XML_StopParser(parser_.get(), XML_FALSE);
  }
}

WorkbookPart::WorkbookPart(const std::filesystem::path& workbook, const std::string& name,
                           XmlHandlers handlers)
    : name_(name),
      handlers_(std::move(handlers)),
      zip_(archive_read_new(), archive_read_free),
      parser_(XML_ParserCreate(nullptr), XML_ParserFree) {
  if (!zip_ || !parser_) throw std::bad_alloc();
  archive_read_support_format_zip_seekable(zip_.get());
  if (archive_read_open_filename(zip_.get(), workbook.c_str(), kBlockBytes) != ARCHIVE_OK)
    FailOnZip(zip_.get());
  while (true) {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(zip_.get(), &entry);
    if (status == ARCHIVE_EOF) throw std::runtime_error(std::format("it has no part {}", name));
    if (status < ARCHIVE_WARN) FailOnZip(zip_.get());
    const char* const found = archive_entry_pathname(entry);
    if (found != nullptr && strcasecmp(found, name.c_str()) == 0) break;
  }

  XML_SetUserData(parser_.get(), this);
  XML_SetStartElementHandler(parser_.get(), [](void* self, const char* tag, const char** pairs) {
    auto& part = *static_cast<WorkbookPart*>(self);
    ++part.depth_;
    part.Call(part.handlers_.start, WithoutPrefix(tag), Attributes(pairs));
  });
  XML_SetCharacterDataHandler(parser_.get(), [](void* self, const char* text, int size) {
    auto& part = *static_cast<WorkbookPart*>(self);
    part.Call(part.handlers_.text, std::string_view(text, size));
  });
  XML_SetEndElementHandler(parser_.get(), [](void* self, const char* tag) {
    auto& part = *static_cast<WorkbookPart*>(self);
    --part.depth_;
    part.Call(part.handlers_.end, WithoutPrefix(tag));
  });
}

bool WorkbookPart::ParseBlock() {
  if (ended_) return false;
  void* const block = XML_GetBuffer(parser_.get(), kBlockBytes);
  if (block == nullptr) throw std::bad_alloc();
  const la_ssize_t count = archive_read_data(zip_.get(), block, kBlockBytes);
  if (count < 0) FailOnZip(zip_.get());
  ended_ = count == 0;
  item_bytes_ += count;
  if (item_bytes_ > kMaxRecordBytes) {
    throw std::runtime_error(std::format("a row or a cell in {} expands past the limit of {} MiB",
                                         name_, kMaxRecordBytes >> 20));
  }
  if (XML_ParseBuffer(parser_.get(), static_cast<int>(count), ended_ ? 1 : 0) == XML_STATUS_OK)
    return true;
  if (failure_) std::rethrow_exception(failure_);
  throw std::runtime_error(std::format("{} is not valid XML: {}", name_,
                                       XML_ErrorString(XML_GetErrorCode(parser_.get()))));
}

void WorkbookPart::ParseRest() {
  while (ParseBlock()) {
  }
}

}  // namespace lapidary
