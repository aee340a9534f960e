#include "api/advice.h"

#include <algorithm>

#include "base/text.h"

namespace cloche {
namespace {

using wire::Language;

struct Rule {
  std::string_view concern;
  std::vector<std::string_view> signs;
};

constexpr std::string_view kPrograms = "runs other programs";
constexpr std::string_view kEvaluates = "evaluates text as code";
constexpr std::string_view kNetwork = "uses the network";
constexpr std::string_view kDeletes = "deletes whole folders";

std::vector<Rule> rules_for(Language language) {
  if (is_compiled(language)) return {};
  if (language == Language::Python) {
    return {{kPrograms, {"os.system", "os.popen", "os.execv", "subprocess", "pty.spawn"}},
            {kEvaluates, {"eval(", "exec(", "__import__(", "pickle.loads", "marshal.loads"}},
            {kNetwork,
             {"socket.socket", "socket.create_connection", "urllib.request", "requests.get",
              "requests.post", "http.client"}},
            {kDeletes, {"shutil.rmtree"}},
            {"calls native code", {"ctypes", "cffi"}}};
  }
  if (language == Language::Shell) {
    return {{kEvaluates, {"eval"}},
            {kNetwork, {"curl", "wget", "nc", "ssh", "/dev/tcp/"}},
            {kDeletes, {"rm -rf", "rm -fr", "rm -r"}},
            {"tries to become root", {"sudo"}}};
  }
  return {{kPrograms, {"child_process"}},
          {kEvaluates, {"eval(", "new Function(", "vm.runInNewContext", "vm.runInThisContext"}},
          {kNetwork,
           {"fetch(", "http.get", "https.get", "http.request", "https.request", "net.connect"}},
          {kDeletes, {"fs.rmSync", "fs.rm("}}};
}

bool is_word_part(char c) { return c == '_' || c == '$' || isalnum(static_cast<uint8_t>(c)) != 0; }

// The size of the comment or string at the start of `rest`; 0 if there is none.
size_t prose_size(std::string_view rest, Language language) {
  const auto up_to = [&](std::string_view end, size_t from) {
    return std::min(rest.find(end, from), rest.size());
  };
  const bool is_c_like = language == Language::JavaScript || language == Language::TypeScript;
  if (rest.starts_with(is_c_like ? "//" : "#")) return up_to("\n", 0);
  if (is_c_like && rest.starts_with("/*")) return up_to("*/", 2);
  if (rest[0] != '"' && rest[0] != '\'' && (rest[0] != '`' || !is_c_like)) return 0;
  const bool is_triple = language == Language::Python && rest.starts_with(std::string(3, rest[0]));
  const auto mark = rest.substr(0, is_triple ? 3 : 1);
  size_t at = mark.size();
  while (at < rest.size() && !rest.substr(at).starts_with(mark)) at += rest[at] == '\\' ? 2 : 1;
  return std::min(at + mark.size(), rest.size());
}

// The code with spaces for its comments and strings. A string that is one word stays, since
// JavaScript names its modules so.
std::string without_prose(std::string_view code, Language language) {
  std::string bare(code);
  for (size_t at = 0; at < code.size();) {
    const bool is_mid_word = at > 0 && code[at] == '#' && is_word_part(code[at - 1]);
    const auto prose = code.substr(at, is_mid_word ? 0 : prose_size(code.substr(at), language));
    const bool is_module = language != Language::Python && language != Language::Shell &&
                           prose.find_first_of(" (/") == std::string_view::npos;
    for (size_t i = 0; i < prose.size() && !is_module; ++i) {
      if (prose[i] != '\n') bare[at + i] = ' ';
    }
    at += std::max<size_t>(prose.size(), 1);
  }
  return bare;
}

size_t find_sign(std::string_view code, std::string_view sign) {
  for (size_t at = code.find(sign); at != std::string_view::npos; at = code.find(sign, at + 1)) {
    const size_t end = at + sign.size();
    const bool starts = at == 0 || (!is_word_part(code[at - 1]) && code[at - 1] != '.');
    if (starts && (end == code.size() || !is_word_part(sign.back()) || !is_word_part(code[end]))) {
      return at;
    }
  }
  return std::string_view::npos;
}

}  // namespace

std::vector<Warning> advice_on(std::string_view code, Language language) {
  const std::string bare = without_prose(code, language);
  std::vector<Warning> advice;
  for (const auto& [concern, signs] : rules_for(language)) {
    std::pair<size_t, std::string_view> first = {std::string::npos, ""};
    for (const auto sign : signs) first = std::min(first, {find_sign(bare, sign), sign});
    auto [at, sign] = first;
    if (at == std::string::npos) continue;
    if (sign.ends_with('(')) sign.remove_suffix(1);
    const auto line = 1 + std::ranges::count(code.substr(0, at), '\n');
    advice.push_back({WarningCode::Advice, cat("line ", line, ": ", sign, ' ', concern)});
  }
  return advice;
}

}  // namespace cloche
