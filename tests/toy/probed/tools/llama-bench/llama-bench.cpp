void get_time_ns() {
}
