#include "server/core/metrics.h"

namespace cloche::server {
namespace {

std::string family(std::string_view name, std::string_view type, std::string_view help) {
  return cat("# HELP ", name, ' ', help, "\n# TYPE ", name, ' ', type, '\n');
}

template <class Number>
std::string single(std::string_view name, std::string_view help, Number value) {
  return cat(family(name, name.ends_with("_total") ? "counter" : "gauge", help), name, ' ', value,
             '\n');
}

std::string label(std::string_view name, std::string_view value) {
  std::string text = cat(name, "=\"");
  for (const char c : printable(value)) text += cat(c == '"' || c == '\\' ? "\\" : "", c);
  return text + '"';
}

std::string render_process() {
  const auto descriptors = std::distance(fs::directory_iterator("/proc/self/fd"), {});
  const auto resident_kb = numeric_field(read_file("/proc/self/status"), "VmRSS:");
  return single("process_open_fds", "Open descriptors.", descriptors) +
         single("process_resident_memory_bytes", "Memory of the server, without its sandboxes.",
                resident_kb * kKiB);
}

std::string render_pool(const Pool& pool) {
  std::string text =
      single("cloche_pool_size", "The least sandboxes wanted for each configuration.", pool.size());
  text += family("cloche_pool_ready", "gauge", "Sandboxes that wait for a request.");
  std::map<std::string, size_t> ready;  // Two versions of a recipe have the same labels.
  for (const Pool::Level& level : pool.levels()) {
    ready[cat(label("backend", level.backend), ',', label("image", level.image), ',',
              label("language", name_of(level.language)), ',',
              label("memory_mb", cat(level.size.memory_mb)), ',',
              label("cpus", cat(level.size.cpus)), ',',
              label("disk_mb", cat(level.size.disk_mb)))] += level.ready;
  }
  for (const auto& [labels, count] : ready)
    text += cat("cloche_pool_ready{", labels, "} ", count, '\n');
  return text;
}

}  // namespace

void Metrics::Histogram::add(Duration duration) {
  const double seconds = in_seconds(duration);
  for (size_t i = 0; i < kBounds.size(); ++i) at_most_.at(i) += seconds <= kBounds.at(i) ? 1 : 0;
  ++count_;
  sum_ += seconds;
}

std::string Metrics::Histogram::render(std::string_view name, std::string_view help) const {
  std::string text = family(name, "histogram", help);
  for (size_t i = 0; i < kBounds.size(); ++i) {
    text += cat(name, "_bucket{", label("le", cat(kBounds.at(i))), "} ", at_most_.at(i), '\n');
  }
  return cat(text, name, "_bucket{le=\"+Inf\"} ", count_, '\n', name, "_sum ", sum_, '\n', name,
             "_count ", count_, '\n');
}

void Metrics::count(const std::string& key, const Result& result, bool is_in_session) {
  ++runs_[{key, result.status}];
  cpu_seconds_[key] += in_seconds(result.host_cpu);
  if (result.start != Start::None && !is_in_session) ++starts_[result.start];
  total_.add(result.timing.total);
  queue_.add(result.timing.queue);
}

std::string Metrics::render(const Dispatcher& dispatcher, size_t sessions, size_t connections,
                            uint64_t lost_audit_lines) const {
  std::string text =
      family("cloche_runs_total", "counter", "Runs, cells and commands that ended with a result.");
  for (const auto& [labels, count] : runs_) {
    text += cat("cloche_runs_total{", label("key", labels.first), ',',
                label("status", name_of(labels.second)), "} ", count, '\n');
  }
  text +=
      family("cloche_cpu_seconds_total", "counter", "CPU time of the sandboxes that were used.");
  for (const auto& [key, seconds] : cpu_seconds_) {
    text += cat("cloche_cpu_seconds_total{", label("key", key), "} ", seconds, '\n');
  }
  text += family("cloche_starts_total", "counter", "Runs, by where their sandbox came from.");
  for (const auto& [start, count] : starts_) {
    text += cat("cloche_starts_total{", label("start", name_of(start)), "} ", count, '\n');
  }
  text += family("cloche_errors_total", "counter", "Requests that were refused or failed.");
  for (const auto& [fault, count] : errors_) {
    text += cat("cloche_errors_total{", label("code", name_of(fault)), "} ", count, '\n');
  }
  const Admission& admission = dispatcher.admission();
  const Resources capacity = admission.limits().capacity;
  return cat(
      text, total_.render("cloche_run_seconds", "From a run's arrival to its result."),
      queue_.render("cloche_queue_seconds", "The wait for a run's turn."),
      single("cloche_running", "Runs under way.", admission.running()),
      single("cloche_queued", "Runs that wait for their turn.", admission.queued()),
      single("cloche_capacity_cpus", "CPUs for runs.", capacity.millicpus / 1000),
      single("cloche_capacity_memory_bytes", "Memory for runs.", capacity.memory_mb * kMiB),
      single("cloche_admitted_memory_bytes", "What runs, sessions and installers hold of it.",
             (capacity.memory_mb - admission.spare_memory_mb()) * kMiB),
      render_pool(dispatcher.pool()), single("cloche_sessions", "Open sessions.", sessions),
      single("cloche_connections", "Open connections.", connections),
      single("cloche_audit_lines_lost_total", "Audit lines that were not written.",
             lost_audit_lines),
      render_process());
}

}  // namespace cloche::server
