// Gives libuhd a device of type "metahil", whose properties and streamers are the emulator's.
// It knows nothing of radios. A request is "BYTES SESSION WORDS...\n" and that many bytes, and a
// reply is "ok BYTES WORDS...\n" and its bytes, or "error 0 MESSAGE\n".

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <mutex>
#include <sstream>
#include <uhd/device.hpp>
#include <uhd/exception.hpp>
#include <uhd/types/ranges.hpp>
#include <uhd/types/sensors.hpp>
#include <uhd/usrp/mboard_eeprom.hpp>
#include <uhd/usrp/subdev_spec.hpp>
#include <uhd/version.hpp>

namespace {

using std::string;
constexpr double REPLY_S = 2.0;  // as long as a B2xx is given to answer
constexpr size_t SAMPLE_BYTES = 8, PACKET_SAMPLES = 2040;

string word(double value) {
    char text[32];
    std::snprintf(text, sizeof text, " %.17g", value);
    return text;
}

// One connection. After a failure the next request opens another.
class Line {
public:
    Line(int port, string session) : port(port), session(session) {}
    ~Line() { hang_up(); }

    std::istringstream ask(const string& request, double wait_s = 0, string* data = nullptr) {
        std::lock_guard<std::mutex> lock(_mutex);
        if (_socket < 0) dial();
        const double limit_s = wait_s + REPLY_S;
        const timeval limit{time_t(limit_s), suseconds_t((limit_s - time_t(limit_s)) * 1e6)};
        setsockopt(_socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
        const string sent = data ? *data : "";
        const string out = std::to_string(sent.size()) + " " + session + " " + request + "\n" + sent;
        if (send(_socket, out.data(), out.size(), MSG_NOSIGNAL) != ssize_t(out.size())) fail();
        string head, status;
        for (char next; read(&next, 1), next != '\n';) head += next;
        std::istringstream words(head);
        size_t bytes = 0;
        words >> status >> bytes >> std::ws;
        if (status == "error") throw uhd::runtime_error(head.substr(8));
        if (status != "ok") fail();
        string received(bytes, '\0');
        read(&received[0], bytes);
        if (data) data->swap(received);
        return words;
    }

    const int port;
    string session;

private:
    void dial() {
        sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
        const int on = 1;
        _socket = socket(AF_INET, SOCK_STREAM, 0);
        setsockopt(_socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        if (connect(_socket, reinterpret_cast<sockaddr*>(&address), sizeof address)) fail();
    }

    void read(char* into, size_t bytes) {
        while (bytes) {
            const ssize_t got = recv(_socket, into, bytes, 0);
            if (got <= 0) fail();
            into += got, bytes -= got;
        }
    }

    void hang_up() {
        if (_socket >= 0) close(_socket);
        _socket = -1;
    }

    [[noreturn]] void fail() {
        hang_up();
        throw uhd::io_error("no valid reply from the device");
    }

    int _socket = -1;
    std::mutex _mutex;
};

class Receiver : public uhd::rx_streamer {
public:
    Receiver(const Line& control, size_t channels)
        : _line(control.port, control.session), _channels(channels) {}
    size_t get_num_channels() const override { return _channels; }
    size_t get_max_num_samps() const override { return PACKET_SAMPLES; }

    void issue_stream_cmd(const uhd::stream_cmd_t& command) override {
        _line.ask("stream " + string(1, char(command.stream_mode)) + word(command.num_samps)
                  + word(!command.stream_now) + word(command.time_spec.get_real_secs()));
    }

    size_t recv(const buffs_type& buffers, size_t most, uhd::rx_metadata_t& metadata,
                double timeout_s, bool) override {
        string data;
        int code;
        double time_s;
        _line.ask("recv" + word(most) + word(timeout_s), timeout_s, &data) >> code >> time_s;
        const size_t bytes = data.size() / _channels;
        for (size_t i = 0; i < _channels; i++) std::memcpy(buffers[i], &data[i * bytes], bytes);
        metadata.reset();
        metadata.error_code = uhd::rx_metadata_t::error_code_t(code);
        metadata.has_time_spec = code != uhd::rx_metadata_t::ERROR_CODE_TIMEOUT;
        metadata.time_spec = time_s;
        return bytes / SAMPLE_BYTES;
    }

#if UHD_VERSION >= 4080000
    void post_input_action(const std::shared_ptr<uhd::rfnoc::action_info>&, size_t) override {}
#endif

private:
    Line _line;
    size_t _channels;
};

class Sender : public uhd::tx_streamer {
public:
    Sender(const Line& control, size_t channels)
        : _line(control.port, control.session), _channels(channels) {}
    size_t get_num_channels() const override { return _channels; }
    size_t get_max_num_samps() const override { return PACKET_SAMPLES; }

    size_t send(const buffs_type& buffers, size_t count, const uhd::tx_metadata_t& metadata,
                double timeout_s) override {
        string data;
        for (size_t i = 0; i < _channels; i++)
            data.append(static_cast<const char*>(buffers[i]), count * SAMPLE_BYTES);
        _line.ask("send" + word(metadata.has_time_spec) + word(metadata.time_spec.get_real_secs())
                  + word(metadata.end_of_burst) + word(timeout_s), timeout_s, &data) >> count;
        return count;
    }

    bool recv_async_msg(uhd::async_metadata_t& report, double timeout_s) override {
        int code;
        double time_s;
        _line.ask("report" + word(timeout_s), timeout_s) >> code >> time_s >> report.channel;
        report.event_code = uhd::async_metadata_t::event_code_t(code);
        report.has_time_spec = true;
        report.time_spec = time_s;
        return code != 0;
    }

#if UHD_VERSION >= 4080000
    void post_output_action(const std::shared_ptr<uhd::rfnoc::action_info>&, size_t) override {}
#endif

private:
    Line _line;
    size_t _channels;
};

class Device : public uhd::device {
public:
    explicit Device(const uhd::device_addr_t& args) : _line(std::stoi(args["port"]), "0") {
        _type = USRP;
        _tree = uhd::property_tree::make();
        string description;
        _line.ask("open", 0, &description) >> _line.session;
        std::istringstream rows(description);
        for (string kind, path, text; rows >> kind >> path && std::getline(rows, text);)
            add(kind, path, text.substr(1));
    }

    uhd::rx_streamer::sptr get_rx_stream(const uhd::stream_args_t& args) override {
        return std::make_shared<Receiver>(_line, announce("rx", args));
    }

    uhd::tx_streamer::sptr get_tx_stream(const uhd::stream_args_t& args) override {
        return std::make_shared<Sender>(_line, announce("tx", args));
    }

    bool recv_async_msg(uhd::async_metadata_t&, double) override { return false; }

private:
    size_t announce(const string& side, const uhd::stream_args_t& args) {
        if (args.cpu_format != "fc32") throw uhd::value_error("the emulator takes only fc32");
        string request = "streamer " + side + " " + args.args.get("underflow_policy", "next_packet");
        for (size_t channel : args.channels) request += word(channel);
        _line.ask(request + (args.channels.empty() ? " 0" : ""));
        return args.channels.empty() ? 1 : args.channels.size();
    }

    string get(const string& path) {
        string text;
        std::getline(_line.ask("get " + path), text);
        return text;
    }

    void set(const string& path, const string& text) { _line.ask("set " + path + text); }

    void add(const string& kind, const string& path, const string& text) {
        std::istringstream words(text);
        if (kind == "number") {
            _tree->create<double>(path)
                .set_publisher([=] { return std::stod(get(path)); })
                .add_coerced_subscriber([=](double value) { set(path, word(value)); });
        } else if (kind == "time") {
            _tree->create<uhd::time_spec_t>(path)
                .set_publisher([=] { return uhd::time_spec_t(std::stod(get(path))); })
                .add_coerced_subscriber(
                    [=](uhd::time_spec_t time) { set(path, word(time.get_real_secs())); });
        } else if (kind == "text") {
            _tree->create<string>(path)
                .set_publisher([=] { return get(path); })
                .add_coerced_subscriber([=](string value) { set(path, " " + value); });
        } else if (kind == "flag") {
            _tree->create<bool>(path).add_coerced_subscriber([=](bool on) { set(path, word(on)); });
        } else if (kind == "lock") {
            _tree->create<uhd::sensor_value_t>(path).set_publisher(
                [=] { return uhd::sensor_value_t(path, get(path) == "1", "locked", "unlocked"); });
        } else if (kind == "range") {
            double start, stop, step;
            words >> start >> stop >> step;
            _tree->create<uhd::meta_range_t>(path).set(uhd::meta_range_t(start, stop, step));
        } else if (kind == "options") {
            std::vector<string> options;
            for (string option; words >> option;) options.push_back(option);
            _tree->create<std::vector<string>>(path).set(options);
        } else if (kind == "subdevices") {
            _tree->create<uhd::usrp::subdev_spec_t>(path).set(uhd::usrp::subdev_spec_t(text));
        } else if (kind == "serial") {
            uhd::usrp::mboard_eeprom_t eeprom;
            eeprom["serial"] = text;
            _tree->create<uhd::usrp::mboard_eeprom_t>(path).set(eeprom);
        } else {
            _tree->create<bool>(path);  // an empty folder
        }
    }

    Line _line;
};

uhd::device_addrs_t find(const uhd::device_addr_t& hint) {
    if (hint.get("type", "") != "metahil") return {};
    try {
        Line(std::stoi(hint["port"]), "0").ask("find");
    } catch (const uhd::io_error&) {
        return {};
    }
    return {hint};
}

uhd::device::sptr make(const uhd::device_addr_t& args) { return std::make_shared<Device>(args); }

const bool registered = (uhd::device::register_device(find, make, uhd::device::USRP), true);

}  // namespace
