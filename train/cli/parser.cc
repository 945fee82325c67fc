#include "train/cli/parser.h"

#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <fstream>
#include <functional>
#include <map>
#include <sstream>
#include <utility>

#include "util/error.h"
#include "util/io/decoding.h"
#include "util/io/json_values.h"
#include "util/job.h"

namespace lapidary {
namespace {

// What was typed for each option that was given.
using Texts = std::map<const Option*, std::vector<std::string>>;

[[noreturn]] void RefuseUnknown(const std::string& what, std::string_view key,
                                const OptionTable& table, const Command& command) {
  const std::optional<std::string> suggestion = table.Suggest(key);
  Fail<UsageError>("{} is not an option of lapidary {}{}", what, command.name,
                   suggestion ? ": " + *suggestion : " (see --help)");
}

std::string FlagIn(const std::string& word) {
  return word == "-h" ? "--help" : word.substr(0, word.find('='));
}

const Option* OptionIn(const std::string& word, const OptionTable& table) {
  const std::string flag = FlagIn(word);
  return FlagOf(KeyOf(flag)) == flag ? table.Find(KeyOf(flag)) : nullptr;
}

// Takes the values that follow an option. Anything but another option may be the first.
void TakeValues(const Option& option, const OptionTable& table, Arguments& rest,
                std::vector<std::string>& values) {
  for (; !rest.empty() && OptionIn(rest.front(), table) == nullptr; rest = rest.subspan(1)) {
    const bool takes_more = option.kind == Option::Kind::kList && !rest.front().starts_with("--");
    if (!values.empty() && !takes_more) return;
    values.push_back(rest.front());
  }
}

Texts ReadArguments(Arguments rest, const OptionTable& table, const Command& command) {
  Texts texts;
  for (const Option* option : table.Listed()) {
    if (option->is_positional && !rest.empty() && !rest.front().starts_with('-'))
      TakeValues(*option, table, rest, texts[option]);
  }
  while (!rest.empty()) {
    const std::string& word = rest.front();
    rest = rest.subspan(1);
    const Option* const option = OptionIn(word, table);
    Require<UsageError>(word.starts_with('-'),
                        "{} follows no option of lapidary {}. For example: lapidary {} {}",
                        QuoteName(word), command.name, command.name, command.example);
    if (option == nullptr) RefuseUnknown(word, KeyOf(FlagIn(word)), table, command);
    std::vector<std::string> values;
    if (const size_t equals = word.find('='); equals != std::string::npos)
      values.push_back(word.substr(equals + 1));
    if (option->kind != Option::Kind::kFlag) {
      TakeValues(*option, table, rest, values);
    } else if (values.empty()) {
      values.emplace_back("true");
    }
    Require<UsageError>(!values.empty(), "{} needs a value", FlagOf(option->key));
    texts[option].insert(texts[option].end(), values.begin(), values.end());
  }
  return texts;
}

toml::table ReadToml(const std::string& path) {
  std::ifstream file(path);
  Require<UsageError>(file && !std::filesystem::is_directory(path),
                      "--config {} cannot be read: name a TOML file", path);
  const std::string text = DecodeText({std::istreambuf_iterator<char>(file), {}}, path);
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    Fail<UsageError>(
        "{}:{}: this is not TOML ({}). Write a text in quotes, a decimal with a point, and a list "
        "in brackets",
        path, error.source().begin.line, error.description());
  }
}

// As it would be typed on the command line.
std::string TextOf(const toml::node& value, const Option& option) {
  if (const auto* const text = value.as_string()) return text->get();
  if (const auto* const truth = value.as_boolean()) return truth->get() ? "true" : "false";
  if (const auto* const whole = value.as_integer()) return std::to_string(whole->get());
  const bool takes_number =
      option.kind == Option::Kind::kReal || option.kind == Option::Kind::kInteger;
  Require<UsageError>(value.is_floating_point() && takes_number, "{} takes {}", FlagOf(option.key),
                      takes_number ? "one number" : "its value in quotes");
  const double number = value.as_floating_point()->get();
  return number == std::trunc(number) ? Format("{:.0f}", number) : Format("{}", number);
}

// Starts the message of any fault in `read` with its place.
void At(const std::string& place, const std::function<void()>& read) {
  try {
    read();
  } catch (const UsageError& error) {
    Fail<UsageError>("{}: {}", place, error.what());
  }
}

bool IsCommand(std::string_view name) {
  bool is_command = false;
  ForEachCommand(
      [&](const Command& command, const auto& /*options*/) { is_command |= name == command.name; });
  return is_command;
}

// What a config file says of an option.
struct Entry {
  std::string place;  // The file and the line.
  std::vector<std::string> texts;
};
using Entries = std::map<const Option*, Entry>;

// Keys may have dashes or underscores. Those under the command's name win over the rest, and those
// under another command's are left to it.
void ReadEntries(const toml::table& section, const std::string& path, const OptionTable& table,
                 const Command& command, Entries& entries) {
  for (const auto& [name, value] : section) {
    if (value.is_table() && IsCommand(name.str())) continue;
    Entry entry = {.place = Format("{}:{}", path, name.source().begin.line)};
    const std::string key = KeyOf(std::string(name.str()));
    Require<UsageError>(key != "config" && key != "help", "{}: {} belongs on the command line",
                        entry.place, FlagOf(key));
    const Option* const option = table.Find(key);
    if (option == nullptr)
      RefuseUnknown(Format("{}: {}", entry.place, QuoteName(name.str())), key, table, command);
    At(entry.place, [&] {
      const toml::array* const list = value.as_array();
      if (list == nullptr) {
        entry.texts.push_back(TextOf(value, *option));
        return;
      }
      Require<UsageError>(option->kind == Option::Kind::kList || list->size() == 1,
                          "{} takes one value, not a list", FlagOf(key));
      for (const toml::node& item : *list) entry.texts.push_back(TextOf(item, *option));
    });
    entries[option] = entry;
  }
  if (const toml::table* const own = section[command.name].as_table())
    ReadEntries(*own, path, table, command, entries);
}

// A flag replaces the file's entry for the same option, and those that it cannot go with.
bool IsOverruled(const Option& entry, const Texts& flags) {
  return std::ranges::any_of(flags, [&](const Texts::value_type& given) {
    const Option& flag = *given.first;
    return &flag == &entry || std::ranges::count(flag.excludes, entry.key) > 0 ||
           std::ranges::count(entry.excludes, flag.key) > 0;
  });
}

template <typename Number>
OptionValue NumberOrText(const std::string& text) {
  std::string digits = text;
  std::erase(digits, '_');  // As in 1_000.
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size()) return text;
  return number;
}

OptionValue TruthOrText(const std::string& text) {
  const std::string word = NormalName(text);
  if (word.empty() || word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return text;
}

// A list takes all the texts, and any other option the last. One that is not of the option's kind
// stays a text, for the option to refuse.
OptionValue ValueFor(const Option& option, const std::vector<std::string>& texts) {
  if (option.kind == Option::Kind::kList) return texts;
  if (option.kind == Option::Kind::kFlag) return TruthOrText(texts.back());
  if (option.kind == Option::Kind::kInteger) return NumberOrText<int64_t>(texts.back());
  if (option.kind == Option::Kind::kReal) return NumberOrText<double>(texts.back());
  return texts.back();
}

void Apply(const Entry& entry, const Option& option) {
  At(entry.place, [&] { option.Set(ValueFor(option, entry.texts)); });
}

// In a column beside the usage, or below it where that is too wide.
std::string HelpOn(const Option& option) {
  constexpr size_t kIndent = 32;
  constexpr size_t kWidth = 100;
  std::string text;
  std::string line = Format("  {} {}", FlagOf(option.key), option.Usage());
  if (line.size() + 2 > kIndent) text = std::exchange(line, "") + '\n';
  line.resize(kIndent - 1, ' ');
  std::istringstream words(option.Description());
  for (std::string word; words >> word; line += ' ' + word) {
    if (line.size() + word.size() >= kWidth)
      text += std::exchange(line, std::string(kIndent - 1, ' ')) + '\n';
  }
  return text + line + '\n';
}

}  // namespace

Parser::Parser(const Command& command, OptionTable table)
    : command_(command), table_(std::move(table)) {
  table_.Group("Command line");
  table_.Add("config", config_, "Read options from a TOML file; flags win over it",
             {.takes = "FILE"});
  table_.Add("json", json_, "Print the result as JSON, and nothing else, on stdout");
  table_.Add("help", help_, "Print this, as -h does");
}

bool Parser::Parse(Arguments arguments) {
  const Texts flags = ReadArguments(arguments, table_, command_);
  if (flags.contains(table_.Find("help"))) return false;
  for (const auto& [option, texts] : flags) option->Set(ValueFor(*option, texts));
  if (!config_) return true;
  Entries entries;
  for (const std::string& path : flags.at(table_.Find("config")))
    ReadEntries(ReadToml(path), path, table_, command_, entries);
  for (const auto& [option, entry] : entries) {
    if (!IsOverruled(*option, flags)) Apply(entry, *option);
  }
  return true;
}

std::string Parser::Help() const {
  std::string text =
      Format("{}\n\nUsage: lapidary {} [OPTIONS]\n", command_.summary, command_.name);
  std::string group;
  for (const Option* option : table_.Listed()) {
    if (std::exchange(group, option->group) != option->group) text += Format("\n{}:\n", group);
    text += HelpOn(*option);
  }
  return text + Format("\nExample: lapidary {} {}\n", command_.name, command_.example);
}

}  // namespace lapidary
