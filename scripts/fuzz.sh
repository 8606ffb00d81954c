#!/usr/bin/env bash
# Runs every fuzzer for the given time each.
set -euo pipefail
cd "$(dirname "$0")/.."

grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z0-9_]*' . | sort | while IFS=: read -r file declaration; do
	package=$(dirname "$file") name=${declaration#func }
	echo "fuzz $package $name"
	output=$(go test "$package" -run '^$' -fuzz "^$name\$" -fuzztime "${1:-3s}" -fuzzminimizetime 20x 2>&1) || {
		echo "$output"
		exit 1
	}
done
