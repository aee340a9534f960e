// The JSON forms of results and errors, each with its schema.
#pragma once

#include "api/json/schema.h"
#include "api/result.h"
#include "base/error.h"

namespace cloche {

boost::json::object to_json(const Result& result, bool with_output = true);
boost::json::array to_json(const std::vector<net::PortMapping>& ports);
boost::json::value to_json(InterpreterState state);
boost::json::object to_json(const Isolation& isolation);
boost::json::object to_json(const Error& error);
// Appends to the fields `warnings` and `warning_codes`, which it makes if need be.
void add_warnings(boost::json::object& reply, const std::vector<Warning>& warnings);
double to_megabytes(uint64_t kilobytes);
double to_milliseconds(Duration duration);

// The last line of a stream also has the field `event`.
Schema reply_schema(Schema::Properties properties);
Schema result_schema();
Schema exposed_port_schema();
Schema exposed_ports_schema();
Schema interpreter_state_schema();
Schema start_schema();
Schema truncated_schema();
Schema isolation_schema();
Schema problem_schema();
Schema error_schema();

}  // namespace cloche
