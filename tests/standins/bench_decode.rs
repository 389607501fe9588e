// Prints what mlxcel-bench-decode prints.
fn main() {
    let words: Vec<String> = std::env::args().collect();
    let after = |flag: &str| &words[words.iter().position(|word| word == flag).unwrap() + 1];
    println!("[Profile Results]");
    println!("  Prompt tokens:    {}", after("--prompt-tokens"));
    println!("  Generated tokens: {}", after("-n"));
    println!("  Prefill:          1000.00 ms (512.00 tok/s)");
    println!("  Decode:           2011.95 ms (63.62 tok/s)");
}
