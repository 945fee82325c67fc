#include "train/cli/parser.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <fstream>
#include <map>
#include <sstream>
#include <utility>

#include "util/error.h"
#include "util/io/decoding.h"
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

std::vector<CLI::ConfigItem> ReadToml(const std::string& path) {
  std::ifstream file(path);
  Require<UsageError>(file && !std::filesystem::is_directory(path),
                      "--config {} cannot be read: name a TOML file", path);
  std::istringstream text(DecodeText({std::istreambuf_iterator<char>(file), {}}, path));
  try {
    return CLI::ConfigTOML().from_config(text);
  } catch (const CLI::Error& error) {
    Fail<UsageError>("--config {} is not TOML: {}", path, error.what());
  }
}

// Its keys may have dashes or underscores, and may stand under the command's name.
Texts ReadConfig(const std::string& path, const OptionTable& table, const Command& command) {
  Texts texts;
  for (CLI::ConfigItem& entry : ReadToml(path)) {
    if (entry.name == "++" || entry.name == "--") continue;  // CLI11's marks around a section.
    if (entry.parents.size() == 1 && entry.parents[0] == command.name) entry.parents.clear();
    const std::string key = KeyOf(entry.fullname());
    const Option* const option = table.Find(key);
    if (option == nullptr || key == "config" || key == "help")
      RefuseUnknown(Format("{}: {}", path, QuoteName(entry.fullname())), key, table, command);
    if (entry.multiline) std::erase(entry.inputs, "%%");  // Its mark between a key's repeats.
    if (!entry.inputs.empty()) texts[option] = entry.inputs;
  }
  return texts;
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
  std::erase(digits, '_');  // As in TOML's 1_000.
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size()) return text;
  return number;
}

OptionValue TruthOrText(const std::string& text) {
  bool truth = true;
  return text.empty() || CLI::detail::lexical_cast(text, truth) ? OptionValue(truth) : text;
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
  for (const auto& [option, texts] : ReadConfig(*config_, table_, command_)) {
    if (!IsOverruled(*option, flags)) option->Set(ValueFor(*option, texts));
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
