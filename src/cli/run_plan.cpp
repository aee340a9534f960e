#include "cli/run_plan.h"

#include <cmath>

#include "base/text_file.h"
#include "cli/env_file.h"
#include "cli/source.h"
#include "engine/transfer.h"
#include "image/package_file.h"
#include "jail/capacity.h"
#include "wire/pattern.h"

namespace cloche::cli {
namespace {

constexpr int64_t kMostDefaultJobs = 10;

template <class Number>
void read_number(std::string_view option, const std::optional<std::string>& text, Number& into) {
  if (!text) return;
  const auto value = parse_number<Number>(*text);
  if (!value) {
    fail(Fault::InvalidRequest, option, " is ", quote(*text), "; give a ",
         std::is_integral_v<Number> ? "whole " : "", "number, with no unit");
  }
  into = *value;
}

std::pair<std::string, std::string> split_assignment(std::string_view option,
                                                     std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos) {
    fail(Fault::InvalidRequest, option, ' ', quote(text), " has no =; write NAME=VALUE");
  }
  return {std::string(text.substr(0, equals)), std::string(text.substr(equals + 1))};
}

void read_environment(const Arguments& arguments, Request& request) {
  for (const auto& path : arguments.env_files) {
    const std::string text = read_text_file(path, kMiB, Fault::InvalidRequest);
    for (const auto& [name, value] : parse_env_file(text, quote(path)))
      request.env_vars[name] = value;
  }
  for (const auto& text : arguments.env) {
    const auto [name, value] = split_assignment("-e", text);
    request.env_vars[name] = value;
  }
}

// A file whose own name has a colon is taken whole. Otherwise the last colon divides.
Upload parse_upload(const std::string& text) {
  std::error_code unreadable;
  const size_t colon = fs::exists(text, unreadable) ? std::string::npos : text.rfind(':');
  const fs::path host = text.substr(0, colon);
  const std::string guest = colon == std::string::npos ? "./" : text.substr(colon + 1);
  if (host.empty() || guest.empty()) {
    fail(Fault::InvalidRequest, "--upload ", quote(text), " lacks a path; write LOCAL[:GUEST]");
  }
  const std::string full = wire::in_guest(guest);
  const bool names_folder = full == wire::kHome || full == "/tmp" || full == "/var/tmp";
  const bool goes_inside =
      guest.ends_with('/') || (names_folder && !fs::is_directory(host, unreadable));
  if (!goes_inside) return {host, guest};
  return {host, guest / (host.has_filename() ? host : host.parent_path()).filename()};
}

size_t jobs_that_fit(const Request& request, int64_t most) {
  const auto cores = static_cast<double>(jail::host_capacity().cpus);
  const auto free_kb = numeric_field(read_file_if_any("/proc/meminfo"), "MemAvailable:");
  const auto by_memory = static_cast<int64_t>(free_kb / kKiB) / request.memory_mb;
  const auto by_cpu = static_cast<int64_t>(cores / std::max(1.0, request.cpus));
  return std::clamp<int64_t>(std::min(by_memory, by_cpu), 1, most);
}

}  // namespace

size_t jobs_for(const Arguments& arguments, const Config& config, const Request& request,
                int64_t most_unasked) {
  // A server has its own queue.
  if (!arguments.jobs)
    return config.client.url.empty() ? jobs_that_fit(request, most_unasked) : kMostDefaultJobs;
  int64_t jobs = 0;
  read_number("-j", arguments.jobs, jobs);
  if (jobs < 1 || jobs > kMostJobs) {
    fail(Fault::InvalidRequest, "-j is ", jobs, "; it must be from 1 to ", kMostJobs);
  }
  return jobs;
}

// A server applies its own.
const Ceilings& ceilings_for(const Config& config) {
  return config.client.url.empty() ? config.ceilings : kHighestCeilings;
}

Request shared_request(const Arguments& arguments, const Ceilings& ceilings) {
  Request request = default_request(ceilings);
  request.args = arguments.program_args;
  read_number("--timeout", arguments.timeout, request.timeout);
  read_number("--memory", arguments.memory, request.memory_mb);
  read_number("--cpus", arguments.cpus, request.cpus);
  read_number("--disk", arguments.disk, request.disk_mb);
  read_number("--max-processes", arguments.max_processes, request.max_processes);
  for (const auto& text : arguments.limits) {
    const auto [name, number] = split_assignment("--limit", text);
    double value = 0;
    read_number("--limit " + printable(name), number, value);
    set_limit(request, name, value);
  }
  read_environment(arguments, request);
  for (const auto& text : arguments.uploads) request.files.push_back(parse_upload(text));
  request.packages = arguments.packages;
  for (const auto& path : arguments.requirements) {
    const std::string text = read_text_file(path, kMiB, Fault::InvalidRequest);
    std::ranges::move(image::packages_in(text, quote(path)), std::back_inserter(request.packages));
  }
  request.validate_packages = !arguments.no_validation;
  if (arguments.network) request.network.allow_network = true;
  if (!arguments.allowed_domains.empty())
    request.network.allowed_domains = arguments.allowed_domains;
  for (const auto& text : arguments.exposed)
    request.network.ports.push_back(net::PortMapping::parse(text));
  request.image = arguments.image.value_or(request.image);
  if (arguments.backend) request.backend = parse_backend(*arguments.backend);
  for (const auto& list : arguments.require) {
    for (const auto name : split(list, ',')) request.require.push_back(parse_layer(name));
  }
  request.cold = arguments.cold;
  return request;
}

Request checked_request(const Arguments& arguments, const Config& config) {
  Request request = shared_request(arguments, ceilings_for(config));
  std::ranges::copy(config.require, std::back_inserter(request.require));
  auto packages = std::exchange(request.packages, {});  // Their form depends on the language.
  validate(request, ceilings_for(config));
  gather_uploads(request);
  request.packages = std::move(packages);
  return request;
}

RunPlan plan_run(const Arguments& arguments, const Config& config) {
  RunPlan plan;
  Request shared = checked_request(arguments, config);
  for (const auto& text : arguments.downloads) {
    plan.downloads.push_back(parse_download(text, arguments.sources.size() > 1));
    shared.download.push_back(plan.downloads.back().pattern);
  }
  if (arguments.displays) check_writable(plan.displays = *arguments.displays, "--displays");
  if (arguments.jobs || arguments.sources.size() > 1)
    plan.jobs = jobs_for(arguments, config, shared, kMostDefaultJobs);
  std::optional<Language> language;
  if (arguments.language) language = parse_language(*arguments.language);

  if (arguments.sources.empty()) {
    fail(Fault::InvalidRequest,
         "nothing to run; give a file, some code, or - to read code from stdin");
  }
  for (const auto& argument : arguments.sources) {
    if (!argument.is_code && argument.text == "-" && std::exchange(plan.stdin_is_code, true)) {
      fail(Fault::InvalidRequest, "- is given twice, but stdin holds one program; give it once");
    }
    Source source = load_source(argument, language);
    Request& request = plan.requests.emplace_back(shared);
    request.id = std::move(source.name);
    request.code = std::move(source.code);
    request.language = source.language;
    validate(request, ceilings_for(config));
  }
  return plan;
}

}  // namespace cloche::cli
