#include "cli/batch/tally.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>

#include "api/json/values.h"
#include "cli/console.h"

namespace cloche::cli {
namespace {

constexpr uint64_t kMostErrorsShown = 10;
constexpr size_t kBarWidth = 20;
constexpr const char* kSuccess = "exited with 0";

std::string spell_time(double seconds) {
  if (seconds < 120) return cat(std::lround(seconds), " s");
  if (seconds < 7200) return cat(std::lround(seconds / 60), " min");
  return cat(std::round(seconds / 360) / 10, " h");
}

std::string outcome_of(const boost::json::object& result) {
  if (result.contains("error")) return cat(Tally::kErrorOutcome);
  if (const auto* verdict = result.if_contains("verdict"))
    return verdict->is_string() ? printable(verdict->get_string()) : "";
  const auto* status = result.at("status").if_string();
  if (status != nullptr && *status != "exited") return printable(*status);
  return result.contains("ok") && result.at("ok") == true ? kSuccess : "exited with another code";
}

void draw(std::string_view line) {
  winsize size{};
  const bool is_known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  const std::string text = cat('\r', line.substr(0, is_known ? size.ws_col - 1 : 79), "\x1b[K");
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
}

}  // namespace

void Tally::count(const boost::json::object& result, std::optional<double> part_done, bool is_old) {
  ++outcomes_[outcome_of(result)];
  ++(is_old ? old_ : new_);
  if (result.contains("problem") && result.contains("verdict"))
    pass_rates_.count(to_text(result.at("problem")), result.at("verdict") == "accepted");
  if (is_old && !result.contains("error")) ++old_ran_;
  part_done_ = std::max(part_done_, part_done);
  if (is_old || !result.contains("error")) return;
  const std::string line = to_text(result.at("line"));
  if (std::exchange(last_bad_line_, line) == line || ++errors_shown_ > kMostErrorsShown + 1) return;
  clear();
  const std::string_view message = result.at("error").at("message").as_string();
  Console::complain(errors_shown_ > kMostErrorsShown ? "further errors are only in the results"
                                                     : cat("line ", line, ": ", message));
}

Task<> Tally::show() {
  if (style_ == Style::Quiet) co_await forever();
  while (true) {
    co_await sleep_for(style_ == Style::Bar ? 200ms : 30s);
    const double part = std::min(part_done_.value_or(0), 1.0);
    std::string line = cat(old_ + new_, " done", pace(), counts());
    if (part_done_) line.insert(0, cat(static_cast<int>(100 * part), "%, "));
    if (style_ == Style::Lines) {
      Console::complain(line);
      continue;
    }
    std::string bar(static_cast<size_t>(part * kBarWidth), '#');
    bar.resize(kBarWidth, '.');
    draw(part_done_ ? cat('[', bar, "] ", line) : line);
    is_drawn_ = true;
  }
}

void Tally::clear() {
  if (std::exchange(is_drawn_, false)) draw("");
}

void Tally::summarize() {
  clear();
  if (style_ == Style::Quiet) return;
  const uint64_t ran = old_ + new_ - (has_errors() ? outcomes_.at(kErrorOutcome) : 0);
  Console::complain(cat(ran, " ran in ", spell_time(in_seconds(Clock::now() - began_)),
                        old_ran_ > 0 ? cat(" (", old_ran_, " from before)") : "", counts()));
  if (const std::string rates = pass_rates_.summary(); !rates.empty()) Console::complain(rates);
}

std::string Tally::counts() const {
  std::vector<std::string> parts;
  for (const auto& [outcome, number] : outcomes_) {
    if (outcome == kErrorOutcome) continue;
    parts.insert(outcome == kSuccess ? parts.begin() : parts.end(), cat(number, ' ', outcome));
  }
  const std::string ran = parts.empty() ? "" : ": " + join(parts, ", ");
  return has_errors() ? cat(ran, "; ", outcomes_.at(kErrorOutcome), ' ', kErrorOutcome) : ran;
}

// The estimate assumes that the rest of the file is like the part that has been read.
std::string Tally::pace() const {
  if (new_ == 0) return "";
  const double rate = static_cast<double>(new_) / in_seconds(Clock::now() - began_);
  const double part = std::min(part_done_.value_or(0), 1.0);
  const double left = part > 0 ? static_cast<double>(old_ + new_) * (1 - part) / part : 0;
  return cat(", ", std::round(rate * 10) / 10, "/s",
             part > 0 ? cat(", ", spell_time(left / rate), " left") : "");
}

}  // namespace cloche::cli
