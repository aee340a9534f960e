// The request fields whose values have a structure of their own. fields.cpp has the table.
#pragma once

#include "api/json/reader.h"
#include "api/json/schema.h"
#include "api/specs.h"

namespace cloche {

std::vector<InlineFile> files_from(const Field& field);
// It reads the uploads from disk.
boost::json::object files_to_json(const RunSpec& run);
Schema files_schema();

net::Secrets secrets_from(const Field& field);
// Null if there are none. It has the callers' own values.
boost::json::value secrets_to_json(const net::Secrets& secrets);
Schema secrets_schema();

net::PortMapping port_from(const Field& field);
std::vector<net::PortMapping> ports_from(const Field& field);
boost::json::array ports_to_json(const std::vector<net::PortMapping>& ports);
Schema port_schema();
Schema ports_schema();

std::vector<Tool> tools_from(const Field& field);
Schema tools_schema();

Schema limits_schema();
Schema variable_name_schema();

wire::TerminalSize terminal_from(const Field& field);
Schema terminal_schema();

}  // namespace cloche
