// `cloche ps` and `cloche kill`
#include "cli/commands.h"
#include "cli/executor/private_server.h"

namespace cloche::cli {
namespace {

namespace json = boost::json;
using Row = std::array<std::string, 6>;

constexpr size_t kLongestLabel = 60;

std::string cell_of(const json::value& item, std::string_view name) {
  const json::string* text = item.at(name).if_string();
  return text != nullptr ? printable(*text, kLongestLabel) : "-";
}

std::string age_of(const json::value& item) {
  if (item.at("age").is_null()) return "-";
  const auto seconds = static_cast<int64_t>(item.at("age").to_number<double>());
  if (seconds < 120) return cat(seconds, 's');
  return seconds < 7200 ? cat(seconds / 60, 'm') : cat(seconds / 3600, 'h');
}

void print_table(const json::array& work) {
  std::vector<Row> rows = {{"ID", "KIND", "KEY", "STATE", "AGE", "LABEL"}};
  for (const json::value& item : work) {
    rows.push_back({cell_of(item, "id"), cell_of(item, "kind"), cell_of(item, "key"),
                    cell_of(item, "state"), age_of(item),
                    cell_of(item, item.at("problem").is_null() ? "label" : "problem")});
  }
  for (size_t column = 0; column + 1 < Row().size(); ++column) {
    size_t width = 0;
    for (const Row& row : rows) width = std::max(width, row.at(column).size());
    for (Row& row : rows) row.at(column).resize(width, ' ');
  }
  for (const Row& row : rows) Console::print(join(row, "  "));
}

Task<int> print_work(const Context& context) {
  const ServerAndClient reached = co_await reach_server(context.config, true);
  const json::object reply = co_await reached.client.ask("GET", "/v1/work");
  const json::value& work = reply.at("work");
  context.console.json ? Console::print_json(work) : print_table(work.as_array());
  co_return 0;
}

Task<int> end_work(const Context& context) {
  const std::string path = "/v1/work/" + context.arguments.subject;
  const ServerAndClient reached = co_await reach_server(context.config, true);
  co_await reached.client.ask("DELETE", path);
  co_return 0;
}

}  // namespace

int list_work(const Context& context) {
  Latch stop;
  return run_interruptibly(print_work(context), stop);
}

int kill_work(const Context& context) {
  check_id(context.arguments.subject, "a run or a session");
  Latch stop;
  return run_interruptibly(end_work(context), stop);
}

}  // namespace cloche::cli
