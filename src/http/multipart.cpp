#include "http/multipart.h"

#include "base/error.h"
#include "http/parser.h"

namespace cloche::http {
namespace {

[[noreturn]] void refuse_form(std::string_view problem) {
  fail(Fault::InvalidRequest, "the multipart body ", problem, "; send it as a browser would");
}

// The value of a header's parameter, which may be quoted; "" if it is absent.
std::string parameter_of(std::string_view header, std::string_view wanted) {
  std::string item;
  bool is_quoted = false;
  for (size_t at = 0; at <= header.size(); ++at) {
    if (at == header.size() || (header[at] == ';' && !is_quoted)) {
      if (lowercase(item).starts_with(cat(wanted, '='))) return item.substr(wanted.size() + 1);
      item.clear();
    } else if (header[at] == '"') {
      is_quoted = !is_quoted;
    } else if (header.substr(at, 2) == R"(\\)" || header.substr(at, 2) == R"(\")") {
      item += header[++at];
    } else if (is_quoted || header[at] != ' ') {
      item += header[at];
    }
  }
  return "";
}

// HTML's rules escape only these three, and leave any other % as it is.
std::string unescaped_filename(std::string name) {
  for (const auto& [escape, byte] : {std::pair("%22", '"'), {"%0D", '\r'}, {"%0A", '\n'}}) {
    for (size_t at = 0; (at = name.find(escape, at)) != std::string::npos;)
      name.replace(at, 3, 1, byte);
  }
  return name;
}

}  // namespace

MultipartReader::MultipartReader(std::string_view content_type)
    : delimiter_("\r\n--" + parameter_of(content_type, "boundary")) {
  if (delimiter_.size() == 4) refuse_form("has no boundary in its Content-Type");
}

std::optional<MultipartReader::Piece> MultipartReader::next() {
  if (place_ == Place::Epilogue) buffer_.clear();
  if (place_ == Place::Head) return read_head();
  const size_t found = buffer_.find(delimiter_);
  const bool is_last = found != std::string::npos;
  const size_t size =
      is_last ? found : buffer_.size() - std::min(buffer_.size(), delimiter_.size());
  Piece piece{.content = buffer_.substr(0, size), .is_last = is_last};
  buffer_.erase(0, is_last ? size + delimiter_.size() : size);
  const bool is_content = place_ == Place::Content;
  if (is_last) place_ = Place::Head;
  if (is_content && (is_last || size > 0)) return piece;
  return is_last ? read_head() : std::nullopt;
}

std::optional<MultipartReader::Piece> MultipartReader::read_head() {
  if (buffer_.starts_with("--")) place_ = Place::Epilogue;
  if (place_ == Place::Epilogue) return std::nullopt;
  const size_t end = buffer_.find("\r\n\r\n");
  if (std::min(end, buffer_.size()) > kLargestHead) refuse_form("has a part with endless headers");
  if (end == std::string::npos) return std::nullopt;
  Piece piece{.filename = ""};
  for (const std::string_view line : split(std::string_view(buffer_).substr(0, end), '\n')) {
    if (!lowercase(line).starts_with("content-disposition:")) continue;
    piece.filename = unescaped_filename(parameter_of(trim(line), "filename"));
    piece.name = parameter_of(trim(line), "name");
  }
  buffer_.erase(0, end + 4);
  place_ = Place::Content;
  return piece;
}

void MultipartReader::finish() const {
  if (place_ != Place::Epilogue) refuse_form("is cut short");
}

}  // namespace cloche::http
