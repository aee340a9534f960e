#include "sandbox/python_imports.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"

namespace cloche {
namespace {

constexpr size_t kLongestHead = size_t{32} * 1024;
constexpr size_t kLongestName = 100;

class HeadReader {
 public:
  explicit HeadReader(std::string_view code) : rest_(without_bom(code)) {}

  std::vector<ImportStatement> read() {
    std::vector<ImportStatement> all;
    const size_t size = rest_.size();
    while (!rest_.empty() && size - rest_.size() < kLongestHead) {
      const std::string_view line = rest_;
      if (take_end_of_line()) continue;
      if (rest_.size() != line.size()) break;  // It is indented.
      std::vector<ImportStatement> found;
      if (!read_statement(found)) break;
      skip_blanks();
      const bool goes_on = take(";");
      if (!take_end_of_line() && !goes_on) break;
      all.insert(all.end(), found.begin(), found.end());
    }
    return all;
  }

 private:
  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  void skip_until(size_t place) { rest_.remove_prefix(std::min(place, rest_.size())); }
  void skip_blanks() { skip_until(rest_.find_first_not_of(" \t")); }

  bool take_end_of_line() {
    skip_blanks();
    if (take("#")) skip_until(rest_.find_first_of("\r\n"));
    return rest_.empty() || take("\n") || take("\r");
  }

  void skip_space() {
    skip_blanks();
    while (in_brackets_ && !rest_.empty() && take_end_of_line()) skip_blanks();
  }

  bool take_sign(std::string_view sign) {
    skip_space();
    return take(sign);
  }

  // Empty if there is none.
  std::string_view next_name() {
    skip_space();
    const auto is_part = [](unsigned char byte) { return std::isalnum(byte) != 0 || byte == '_'; };
    const std::string_view name(rest_.begin(), std::ranges::find_if_not(rest_, is_part));
    const bool is_valid = !name.empty() && name.size() <= kLongestName &&
                          std::isdigit(static_cast<unsigned char>(name.front())) == 0;
    return is_valid ? name : "";
  }

  bool take_word(std::string_view word) { return next_name() == word && take(word); }

  bool append_name(std::string& to) {
    const std::string_view name = next_name();
    to += name;
    return !name.empty() && take(name);
  }

  bool read_module(std::string& module) {
    while (append_name(module) && module.size() <= kLongestName) {
      if (!take(".")) return true;
      module += '.';
    }
    return false;
  }

  bool skip_alias() {
    std::string alias;
    return !take_word("as") || append_name(alias);
  }

  bool read_import(std::vector<ImportStatement>& found) {
    while (read_module(found.emplace_back().module) && skip_alias()) {
      if (!take_sign(",")) return true;
    }
    return false;
  }

  bool read_from(ImportStatement& found) {
    if (!read_module(found.module) || !take_word("import")) return false;
    if (take_sign("*")) return true;
    in_brackets_ = take_sign("(");
    while (append_name(found.names.emplace_back()) && skip_alias()) {
      const bool has_comma = take_sign(",");
      if (in_brackets_ && take_sign(")")) {
        in_brackets_ = false;
        return true;
      }
      if (!has_comma) return !in_brackets_;
    }
    return false;
  }

  bool read_statement(std::vector<ImportStatement>& found) {
    if (take_word("import")) return read_import(found);
    return take_word("from") ? read_from(found.emplace_back()) : take_string();
  }

  bool take_string() {
    take("r");
    for (const std::string_view mark : {R"(""")", "'''", "\"", "'"}) {
      if (!take(mark)) continue;
      while (!rest_.empty() && (mark.size() > 1 || rest_.front() != '\n')) {
        if (take(mark)) return true;
        skip_until(rest_.front() == '\\' ? 2 : 1);
      }
      break;
    }
    return false;
  }

  std::string_view rest_;
  bool in_brackets_ = false;
};

}  // namespace

std::vector<ImportStatement> leading_imports(std::string_view code) {
  return HeadReader(code).read();
}

}  // namespace cloche
