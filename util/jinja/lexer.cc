#include "util/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "util/error.h"
#include "util/jinja/python_string.h"
#include "util/utf8.h"

namespace lapidary::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kWordCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

// Every line ends in \n, but for the last.
std::string NormalizeLines(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : rest_(source), line_(line) {}

  std::vector<Token> Run() {
    while (!rest_.empty()) {
      LexData();
      if (rest_.starts_with("{#")) {
        SkipComment();
      } else if (!rest_.empty()) {
        LexTag();
      }
    }
    Emit(Token::Kind::kEnd, "the end");
    return std::move(tokens_);
  }

 private:
  std::string_view Take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) starts_line_ = taken.back() == '\n';
    return taken;
  }

  bool Accept(std::string_view text) {
    return rest_.starts_with(text) && !Take(text.size()).empty();
  }
  bool HasAt(size_t offset, std::string_view choices) const {
    return offset < rest_.size() && choices.find(rest_[offset]) != std::string_view::npos;
  }
  void SkipSpace() { Take(rest_.size() - Strip(rest_, Side::kLeft).size()); }
  void Emit(Token::Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  void LexData() {
    size_t tag = rest_.find('{');
    while (tag != std::string_view::npos && !HasAt(tag + 1, "{%#")) tag = rest_.find('{', tag + 1);
    std::string_view data = rest_.substr(0, tag);
    if (tag != std::string_view::npos && HasAt(tag + 2, "-")) {
      data = Strip(data, Side::kRight);
    } else if (tag != std::string_view::npos && !HasAt(tag + 1, "{") && !HasAt(tag + 2, "+")) {
      const size_t last_line = data.rfind('\n') + 1;
      if ((last_line > 0 || starts_line_) && Strip(data.substr(last_line), Side::kLeft).empty()) {
        data = data.substr(0, last_line);
      }
    }
    if (!data.empty()) Emit(Token::Kind::kData, data);
    Take(tag);
  }

  // Takes the end of a tag, if it comes next, and the whitespace that goes with it.
  bool AcceptEnd(std::string_view end) {
    const bool is_block = end != "}}";
    const bool has_sign = HasAt(0, is_block ? "-+" : "-");
    if (!rest_.substr(has_sign ? 1 : 0).starts_with(end)) return false;
    if (Take(has_sign ? 3 : 2).starts_with('-')) SkipSpace();
    if (is_block && !has_sign) Accept("\n");
    return true;
  }

  void SkipComment() {
    Take(HasAt(2, "-+") ? 3 : 2);
    const size_t end = rest_.find("#}");
    Require(end != std::string_view::npos, "a comment is not closed");
    Take(end > 0 && HasAt(end - 1, "-+") ? end - 1 : end);
    AcceptEnd("#}");
  }

  void LexTag() {
    const std::string_view start = Take(HasAt(2, "-+") ? 3 : 2).substr(0, 2);
    const std::string_view end = start == "{{" ? "}}" : "%}";
    Emit(Token::Kind::kSymbol, start);
    for (int open_braces = 0;;) {
      SkipSpace();
      Require(!rest_.empty(), "{} is not closed", start);
      const int line = line_;
      if (open_braces == 0 && AcceptEnd(end)) {
        tokens_.push_back({Token::Kind::kSymbol, std::string(end), line});
        return;
      }
      if (rest_[0] == '{') ++open_braces;
      if (rest_[0] == '}') --open_braces;
      LexToken();
    }
  }

  void LexToken() {
    if (HasAt(0, "'\"")) {
      LexString();
    } else if (HasAt(0, kDigits)) {
      LexNumber();
    } else if (HasAt(0, kWordCharacters)) {
      Emit(Token::Kind::kWord, Take(rest_.find_first_not_of(kWordCharacters)));
    } else {
      Require(HasAt(0, "+-*/%~[](){}=!<>.:|,"), "'{}' is not expected", WholeCharacters(rest_, 1));
      const bool is_pair =
          (HasAt(0, "=!<>") && HasAt(1, "=")) || rest_.starts_with("//") || rest_.starts_with("**");
      Emit(Token::Kind::kSymbol, Take(is_pair ? 2 : 1));
    }
  }

  void LexNumber() {
    const auto skip_digits = [&](size_t from) {
      return std::min(rest_.find_first_not_of(kDigits, from), rest_.size());
    };
    size_t end = skip_digits(0);
    if (tokens_.back().text != ".") {  // As in `rows.0.1`.
      if (HasAt(end, ".") && HasAt(end + 1, kDigits)) end = skip_digits(end + 1);
      const size_t exponent = end + (HasAt(end + 1, "+-") ? 2 : 1);
      if (HasAt(end, "eE") && HasAt(exponent, kDigits)) end = skip_digits(exponent);
    }
    Emit(Token::Kind::kNumber, Take(end));
  }

  void LexString() {
    const std::string_view quote = Take(1);
    Token token{Token::Kind::kString, "", line_};
    while (!Accept(quote)) {
      if (rest_.size() < 2) {
        line_ = token.line;
        Fail("a string is not closed");
      }
      if (Accept("\\")) {
        LexEscape(token.text);
      } else {
        token.text += Take(1);
      }
    }
    tokens_.push_back(std::move(token));
  }

  void LexEscape(std::string& out) {
    if (Accept("\n")) return;
    if (const size_t found = std::string_view("\\'\"abfnrtv").find(rest_[0]);
        found != std::string_view::npos) {
      out += std::string_view("\\'\"\a\b\f\n\r\t\v")[found];
      Take(1);
      return;
    }
    uint32_t code_point = 0;
    if (const size_t found = std::string_view("xuU").find(rest_[0]);
        found != std::string_view::npos) {
      const size_t width = size_t{2} << found;
      const std::string_view digits = Take(1 + width).substr(1);
      const char* const end =
          std::from_chars(digits.data(), digits.data() + digits.size(), code_point, 16).ptr;
      Require(static_cast<size_t>(end - digits.data()) == width && code_point <= 0x10ffff &&
                  (code_point < 0xd800 || code_point > 0xdfff),
              "an escape stands for no character");
    } else if (HasAt(0, "01234567")) {
      for (int i = 0; i < 3 && HasAt(0, "01234567"); ++i) {
        code_point = 8 * code_point + (Take(1)[0] - '0');
      }
    } else {
      Require(rest_[0] != 'N' && FirstCharacter(rest_).bytes == 1,
              "the escape \\{} is not supported", WholeCharacters(rest_, 1));
      code_point = '\\';
    }
    AppendCharacter(static_cast<int32_t>(code_point), out);
  }

  std::string_view rest_;
  int& line_;
  bool starts_line_ = true;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Lex(std::string_view source, int& line) {
  line = 1;
  const std::string text = NormalizeLines(source);
  return Lexer(text, line).Run();
}

}  // namespace lapidary::jinja
