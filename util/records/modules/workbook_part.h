#pragma once

#include <cstddef>
#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct archive;
struct XML_ParserStruct;

namespace lapidary {

// The attributes of an XML element, by their names without a prefix.
class Attributes {
 public:
  explicit Attributes(const char** pairs) : pairs_(pairs) {}
  // Empty if there is none.
  std::string_view operator[](std::string_view name) const;

 private:
  const char** pairs_;
};

// Elements are named without their prefix. Any of these may be left empty, and any may throw.
struct XmlHandlers {
  std::function<void(std::string_view name, Attributes attributes)> start;
  std::function<void(std::string_view text)> text;
  std::function<void(std::string_view name)> end;
};

// One XML file in a workbook's zip archive, which is unpacked and parsed a block at a time.
class WorkbookPart {
 public:
  WorkbookPart(const std::filesystem::path& workbook, const std::string& name,
               XmlHandlers handlers);
  WorkbookPart(const WorkbookPart&) = delete;
  WorkbookPart& operator=(const WorkbookPart&) = delete;

  // Returns false if the part had already ended. It throws once more than a record's worth of XML
  // has gone by since the last EndItem().
  bool ParseBlock();
  void ParseRest();
  void EndItem() { item_bytes_ = 0; }

 private:
  // Calls a handler from within the parser, through which no exception may pass.
  template <typename Handler, typename... Arguments>
  void Call(const Handler& handler, Arguments... arguments);

  std::string name_;
  XmlHandlers handlers_;
  std::unique_ptr<archive, int (*)(archive*)> zip_;
  std::unique_ptr<XML_ParserStruct, void (*)(XML_ParserStruct*)> parser_;
  std::exception_ptr failure_;
  size_t depth_ = 0;
  size_t item_bytes_ = 0;
  bool ended_ = false;
};

}  // namespace lapidary
