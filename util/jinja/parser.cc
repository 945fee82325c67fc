#include "util/jinja/parser.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "util/error.h"
#include "util/jinja/budget.h"
#include "util/jinja/lexer.h"

namespace lapidary::jinja {
namespace {

using Kind = Node::Kind;
using Words = std::initializer_list<std::string_view>;

constexpr int kMaxNesting = 100;
constexpr int kMaxHeight = 200;  // A long sum is high without being nested.

void Add(Node& parent, Node child) {
  parent.height = std::max(parent.height, child.height + 1);
  Require(parent.height <= kMaxHeight, "it nests more than {} deep", kMaxHeight);
  parent.children.push_back(std::move(child));
}

Value ToNumber(const std::string& digits) {
  const auto read = [&](auto number) {
    Require(std::from_chars(digits.data(), digits.data() + digits.size(), number).ec == std::errc(),
            "a number is out of range");
    return number;
  };
  return digits.find_first_of(".eE") == std::string::npos ? Value::Int(read(int64_t{}))
                                                          : Value::Float(read(0.0));
}

// Recursive descent, with Jinja's precedence.
class Parser {
 public:
  Parser(std::vector<Token> tokens, int& line) : tokens_(std::move(tokens)), line_(line) {
    line_ = 1;
  }

  // Stops at the keyword of a tag that is one of `ends`, or without any, at the end.
  Node ParseBody(Words ends) {
    const Level level(depth_, kMaxNesting);
    Node body = Make(Kind::kBody);
    while (!Is(Token::Kind::kEnd)) {
      if (Is(Token::Kind::kData)) {
        Add(body, Literal(Value::String(Take())));
      } else if (Accept("{{")) {
        Add(body, ParseTuple());
        Expect("}}");
      } else {
        Expect("{%");
        if (Is(ends)) return body;
        Add(body, ParseStatement());
        Expect("%}");
      }
    }
    if (ends.size() > 0) Fail("{{% {} %}} is missing", *std::rbegin(ends));
    return body;
  }

 private:
  bool Is(Token::Kind kind) const { return tokens_[next_].kind == kind; }
  bool Is(Words choices, size_t ahead = 0) const {
    const Token& token = tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
    return (token.kind == Token::Kind::kWord || token.kind == Token::Kind::kSymbol) &&
           std::ranges::find(choices, token.text) != choices.end();
  }
  const std::string& Take() {
    line_ = tokens_[next_].line;
    return tokens_[next_++].text;
  }
  bool Accept(std::string_view text) { return Is({text}) && !Take().empty(); }
  [[noreturn]] void Refuse(std::string_view wanted) {
    Fail("expected {}, got '{}'", wanted, Take());
  }
  void Expect(std::string_view text) {
    if (!Accept(text)) Refuse(Format("'{}'", text));
  }
  const std::string& TakeWord() {
    if (!Is(Token::Kind::kWord)) Refuse("a name");
    return Take();
  }

  Node Make(Kind kind, std::string_view name = "") const {
    return {.kind = kind, .line = line_, .name = std::string(name)};
  }
  Node Wrap(Kind kind, Node child, std::string_view name = "") const {
    Node node = Make(kind, name);
    Add(node, std::move(child));
    return node;
  }
  Node Literal(Value value) const {
    return {.kind = Kind::kLiteral, .line = line_, .value = std::move(value)};
  }
  static Node Named(Node node) {
    node.value = Value::String(node.name);
    return node;
  }

  // Parses items that commas separate, through the closing bracket.
  template <typename ParseItem>
  void ParseItems(std::string_view close, const ParseItem& parse_item) {
    while (!Accept(close)) {
      parse_item();
      if (!Is({close})) Expect(",");
    }
  }

  Node ParseStatement() {
    const std::string& keyword = TakeWord();
    if (keyword == "if") return ParseIf();
    if (keyword == "for") return ParseFor();
    if (keyword == "set") return ParseSet();
    if (keyword == "macro") return ParseMacro();
    if (keyword == "generation") return Wrap(Kind::kCapture, ParseScope("endgeneration"));
    Require(keyword == "break" || keyword == "continue",
            "{{% {} %}} is out of place or not supported", keyword);
    Require(in_loop_, "{{% {} %}} is outside a loop", keyword);
    return Make(keyword == "break" ? Kind::kBreak : Kind::kContinue);
  }

  Node ParseBlock(Words ends) {
    Expect("%}");
    return ParseBody(ends);
  }

  Node ParseScopedBlock(Words ends, bool is_loop) {
    const bool was_in_loop = std::exchange(in_loop_, is_loop);
    ++scopes_;
    Node body = ParseBlock(ends);
    --scopes_;
    in_loop_ = was_in_loop;
    return body;
  }

  Node ParseScope(std::string_view end) {
    Node body = ParseScopedBlock({end}, false);
    Expect(end);
    return body;
  }

  Node ParseIf() {
    Node node = Make(Kind::kIf);
    do {
      Add(node, ParseOr());
      Add(node, ParseBlock({"elif", "else", "endif"}));
    } while (Accept("elif"));
    if (Accept("else")) {
      Add(node, Literal(Value::Bool(true)));
      Add(node, ParseBlock({"endif"}));
    }
    Expect("endif");
    return node;
  }

  Node ParseTarget() {
    const Level level(depth_, kMaxNesting);
    Node targets = Make(Kind::kTuple);
    do {
      if (Accept("(")) {
        Add(targets, ParseTarget());
        Expect(")");
      } else {
        Add(targets, Named(Make(Kind::kVariable, TakeWord())));
      }
    } while (Accept(","));
    return targets.children.size() == 1 ? std::move(targets.children[0]) : std::move(targets);
  }

  Node ParseFor() {
    Node node = Wrap(Kind::kFor, ParseTarget());
    Expect("in");
    Add(node, ParseOr());
    Add(node, Accept("if") ? ParseExpression() : Literal(Value::Bool(true)));
    Add(node, ParseScopedBlock({"else", "endfor"}, true));
    Add(node, Take() == "else" ? ParseScope("endfor") : Make(Kind::kBody));
    return node;
  }

  Node ParseSet() {
    Node target = ParseTarget();
    if (Accept(".")) target = Named(Wrap(Kind::kAttribute, std::move(target), TakeWord()));
    Node node = Wrap(Kind::kSet, std::move(target));
    Add(node, Accept("=") ? ParseTuple() : Wrap(Kind::kCapture, ParseScope("endset")));
    return node;
  }

  Node ParseMacro() {
    // It would have to keep its scope alive, which could then hold the macro.
    Require(scopes_ == 0, "a macro inside a loop, a macro or a block is not supported");
    Node node = Make(Kind::kMacro, TakeWord());
    Expect("(");
    ParseItems(")", [&] {
      const std::string& name = TakeWord();
      Node otherwise =
          Accept("=") ? ParseExpression() : Literal(Value::Undefined(Value::String(name)));
      Add(node, Wrap(Kind::kKeyword, std::move(otherwise), name));
    });
    Add(node, ParseScope("endmacro"));
    return node;
  }

  Node ParseTuple() {
    Node first = ParseExpression();
    if (!Is({","})) return first;
    Node tuple = Wrap(Kind::kTuple, std::move(first));
    while (Accept(",") && !Is({")", "}}", "%}"})) Add(tuple, ParseExpression());
    return tuple;
  }

  Node ParseExpression() {
    const Level level(depth_, kMaxNesting);
    Node node = ParseOr();
    while (Accept("if")) {
      node = Wrap(Kind::kConditional, std::move(node));
      Add(node, ParseOr());
      Add(node, Accept("else") ? ParseExpression() : Literal({}));
    }
    return node;
  }

  Node ParseChain(Kind kind, Words operators, Node (Parser::*parse_operand)()) {
    Node node = (this->*parse_operand)();
    while (Is(operators)) {
      node = Wrap(kind, std::move(node), Take());
      Add(node, (this->*parse_operand)());
    }
    return node;
  }

  Node ParseOr() { return ParseChain(Kind::kOr, {"or"}, &Parser::ParseAnd); }
  Node ParseAnd() { return ParseChain(Kind::kAnd, {"and"}, &Parser::ParseNot); }
  Node ParseSum() { return ParseChain(Kind::kArithmetic, {"+", "-"}, &Parser::ParseJoined); }
  Node ParseJoined() { return ParseChain(Kind::kArithmetic, {"~"}, &Parser::ParseProduct); }
  Node ParseProduct() {
    return ParseChain(Kind::kArithmetic, {"*", "/", "//", "%"}, &Parser::ParseFiltered);
  }

  Node ParseNot() {
    if (!Accept("not")) return ParseComparison();
    const Level level(depth_, kMaxNesting);
    return Wrap(Kind::kNot, ParseNot());
  }

  Node ParseComparison() {
    Node node = Wrap(Kind::kComparison, ParseSum());
    while (Is({"==", "!=", "<", "<=", ">", ">=", "in"}) || (Is({"not"}) && Is({"in"}, 1))) {
      std::string symbol = Take();
      if (symbol == "not") symbol += " " + Take();
      Add(node, Wrap(Kind::kKeyword, ParseSum(), symbol));
    }
    return node.children.size() == 1 ? std::move(node.children[0]) : std::move(node);
  }

  Node ParseFiltered() {
    Node node = ParseSigned();
    while (Is({"|", "is"})) {
      if (Take() == "is") {
        node = ParseTest(std::move(node));
      } else {
        node = Wrap(Kind::kFilter, std::move(node), TakeWord());
        if (Accept("(")) ParseArguments(node);
      }
    }
    return node;
  }

  Node ParseTest(Node value) {
    const bool is_negated = Accept("not");
    Node node = Wrap(Kind::kTest, std::move(value), TakeWord());
    if (Accept("(")) {
      ParseArguments(node);
    } else if (Is({"[", "{"}) || (!Is(Token::Kind::kSymbol) && !Is({"else", "or", "and"}))) {
      Add(node, ParsePostfix());
    }
    return is_negated ? Wrap(Kind::kNot, std::move(node)) : std::move(node);
  }

  Node ParseSigned() {
    if (!Is({"-", "+"})) return ParsePostfix();
    const Level level(depth_, kMaxNesting);
    Node node = Wrap(Kind::kArithmetic, Literal(Value::Int(0)), Take());
    Add(node, ParseSigned());
    return node;
  }

  Node ParsePostfix() {
    Node node = ParsePrimary();
    while (Is({".", "[", "("})) {
      if (Accept("[")) {
        node = ParseSubscript(std::move(node));
      } else if (Accept("(")) {
        if (node.kind == Kind::kAttribute) {
          node.kind = Kind::kMethod;
        } else {
          node = Wrap(Kind::kCall, std::move(node));
        }
        ParseArguments(node);
      } else if (Accept(".") && Is(Token::Kind::kNumber)) {
        node = Wrap(Kind::kItem, std::move(node));
        Add(node, Literal(ToNumber(Take())));
      } else {
        node = Named(Wrap(Kind::kAttribute, std::move(node), TakeWord()));
      }
    }
    return node;
  }

  Node ParseSubscript(Node object) {
    Node node = Wrap(Kind::kItem, std::move(object));
    Add(node, Is({":"}) ? Literal(Value::None()) : ParseExpression());
    if (Is({":"})) {
      node.kind = Kind::kSlice;
      for (int part = 0; part < 2; ++part) {
        Add(node, Accept(":") && !Is({":", "]"}) ? ParseExpression() : Literal(Value::None()));
      }
    }
    Expect("]");
    return node;
  }

  void ParseArguments(Node& call) {
    ParseItems(")", [&] {
      if (Is(Token::Kind::kWord) && Is({"="}, 1)) {
        const std::string& name = Take();
        Take();
        Add(call, Wrap(Kind::kKeyword, ParseExpression(), name));
      } else {
        Add(call, ParseExpression());
      }
    });
  }

  Node ParsePrimary() {
    if (Is(Token::Kind::kWord)) return ParseWord();
    if (Is(Token::Kind::kNumber)) return Literal(ToNumber(Take()));
    if (Is(Token::Kind::kString)) {
      std::string text;
      while (Is(Token::Kind::kString)) text += Take();
      return Literal(Value::String(text));
    }
    if (Accept("(")) {
      Node node = Is({")"}) ? Make(Kind::kTuple) : ParseTuple();
      Expect(")");
      return node;
    }
    if (!Is({"[", "{"})) Refuse("a value");
    const bool is_dict = Take() == "{";
    Node node = Make(is_dict ? Kind::kDict : Kind::kList);
    ParseItems(is_dict ? "}" : "]", [&] {
      Add(node, ParseExpression());
      if (!is_dict) return;
      Expect(":");
      Add(node, ParseExpression());
    });
    return node;
  }

  Node ParseWord() {
    const std::string& word = Take();
    if (word == "true" || word == "True") return Literal(Value::Bool(true));
    if (word == "false" || word == "False") return Literal(Value::Bool(false));
    if (word == "none" || word == "None") return Literal(Value::None());
    Require(word != "varargs" && word != "kwargs", "{} is not supported", word);
    return Named(Make(Kind::kVariable, word));
  }

  std::vector<Token> tokens_;
  size_t next_ = 0;
  int& line_;
  int depth_ = 0;
  int scopes_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Node Parse(std::string_view source, int& line) {
  return Parser(Lex(source, line), line).ParseBody({});
}

}  // namespace lapidary::jinja
