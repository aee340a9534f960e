#include "cli/batch/results.h"

#include <sys/file.h>
#include <unistd.h>

#include <boost/json/parse.hpp>

#include "api/json/exact.h"
#include "api/json/values.h"
#include "api/specs.h"
#include "cli/batch/options_digest.h"
#include "cli/console.h"

namespace cloche::cli {
namespace {

constexpr size_t kMostWaiting = 16 * kMiB;
constexpr size_t kLongestResult = 2047 * kMiB;
constexpr std::string_view kResultStart = R"({"version":)";

std::optional<boost::json::object> parse_result(std::string_view text) {
  boost::json::parse_options options;
  options.max_depth += kDeepestDisplay;
  boost::system::error_code malformed;
  boost::json::value value = boost::json::parse(text, malformed, {}, options);
  auto* object = value.if_object();
  if (object == nullptr ||
      !(object->contains("status") || object->contains("verdict") || object->contains("error")))
    return {};
  return std::move(*object);
}

bool has_label(const boost::json::object& result, const boost::json::object& label) {
  return std::ranges::all_of(label, [&](const auto& part) {
    return part.key() == "options" ||
           (result.contains(part.key()) && result.at(part.key()) == part.value());
  });
}

// `options` is absent for a refused line, and in results from Cloche's first release.
std::string_view changed_options(const boost::json::object& result,
                                 const boost::json::object& label) {
  const auto* before = result.if_contains("options");
  const auto* now = label.if_contains("options");
  if (before == nullptr || now == nullptr || !before->is_string() || *before == *now) return "";
  return OptionsDigest::difference(before->get_string(), now->get_string());
}

}  // namespace

Results::Results(const std::optional<std::string>& path) {
  if (!path || *path == "-") {
    file_ = Fd(check(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "write the output"));
    return;
  }
  label_ = quote(*path);
  std::error_code absent;
  const fs::file_status before = fs::status(*path, absent);
  const bool is_file = !fs::exists(before) || fs::is_regular_file(before);
  file_ =
      Fd(open(path->c_str(), (is_file ? O_RDWR | O_CREAT : O_WRONLY) | O_APPEND | O_CLOEXEC, 0666));
  if (!file_) refuse("cannot write ", label_, ": ", describe_errno(errno), "; check the path");
  if (!is_file) return;
  if (flock(file_.get(), LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
    refuse("another batch is writing ", label_, "; wait for it, or choose another file");
  ahead_ = fs::canonical(*path) += ".ahead";
  if (!fs::exists(before)) clear_ahead();  // Whoever removed the results wants a new start.
  previous_.emplace(file_.get(), kLongestResult);
}

Task<std::optional<boost::json::object>> Results::find_previous(uint64_t index,
                                                                const boost::json::object& label) {
  std::optional<boost::json::object> result = co_await next_previous();
  if (result) {
    if (!has_label(*result, label)) {
      refuse_file(cat("its result ", index + 1, " is not for line ", to_text(label.at("line")),
                      " as that is now"));
    }
    if (const auto change = changed_options(*result, label); !change.empty()) {
      refuse(label_, " was made with ", change, ", as for line ", to_text(label.at("line")),
             "; go back to those, or choose another file");
    }
    ++written_;
  } else if (can_resume()) {
    result = parse_result(read_file_if_any(ahead_ / cat(index)));
    if (!result || !has_label(*result, label) || !changed_options(*result, label).empty())
      co_return std::nullopt;
    enqueue(index, to_text(*result));
  }
  co_return result;
}

Task<std::optional<boost::json::object>> Results::next_previous() {
  while (previous_) {
    const std::optional<Line> line = co_await previous_->next();
    if (!line) break;
    lacks_newline_ = !line->has_break;
    if (trim(line->text).empty()) continue;
    if (auto result = parse_result(line->text)) co_return result;
    const bool was_cut = lacks_newline_ && (line->text.starts_with(kResultStart) ||
                                            kResultStart.starts_with(line->text));
    if (!was_cut) refuse_file(cat("its line ", line->number, " is not a result"));
    check(ftruncate(file_.get(), static_cast<off_t>(line->start)), "write ", label_);
    lacks_newline_ = false;
    break;
  }
  previous_.reset();
  co_return std::nullopt;
}

void Results::refuse_file(std::string_view problem) const {
  refuse(label_, " is not from this batch: ", problem, "; choose another file, or remove it");
}

void Results::put(uint64_t index, const boost::json::object& result) {
  std::string text = to_text(result);
  if (can_resume() && index != written_) {
    if (mkdir(ahead_.c_str(), 0700) < 0 && errno != EEXIST)
      fail_system(errno, cat("make ", quote(ahead_.native())));
    const Fd copy = open_file(ahead_ / cat(index), O_WRONLY | O_CREAT | O_TRUNC);
    write_all(copy.get(), text, quote(ahead_.native()));
  }
  enqueue(index, std::move(text));
}

void Results::enqueue(uint64_t index, std::string text) {
  waiting_bytes_ += (text += '\n').size();
  waiting_.emplace(index, std::move(text));
  changed_.notify();
}

Task<> Results::until_room() {
  return changed_.until([this] { return waiting_bytes_ < kMostWaiting; });
}

Task<> Results::write_loop() {
  while (true) {
    co_await changed_.until([this] { return waiting_.contains(written_); });
    std::string text = std::move(waiting_.extract(written_).mapped());
    waiting_bytes_ -= text.size();
    if (std::exchange(lacks_newline_, false)) text.insert(0, "\n");
    if (can_resume()) {
      write_all(file_.get(), text, label_);
      unlink((ahead_ / cat(written_)).c_str());
    } else {
      const bool has_reader = co_await write_fully(file_.get(), text);
      if (!has_reader) throw BrokenPipe();
    }
    ++written_;
    changed_.notify();
  }
}

Task<> Results::finish(uint64_t count) {
  const auto surplus = co_await next_previous();
  if (surplus) refuse_file(cat("it has more than ", count, " results"));
  co_await changed_.until([&] { return written_ == count; });
  if (!can_resume()) co_return;
  check(fsync(file_.get()), "write ", label_);
  clear_ahead();
}

void Results::clear_ahead() const {
  std::error_code absent;
  for (const fs::path& path : fs::directory_iterator(ahead_, absent)) {
    if (parse_number<uint64_t>(path.filename().native())) unlink(path.c_str());
  }
  rmdir(ahead_.c_str());
}

}  // namespace cloche::cli
