#!/bin/sh
# Generates and runs the petstore on a SQLite file, and shows a first call, its replay, a 422,
# a 409, a 400, an order that fails in the middle, keeps its key from a changed request and
# finishes by itself, a declined card, and an order that is finished after a kill -9. It fails
# if any answer is another.
set -eu
cd "$(dirname "$0")/.."

command -v curl >/dev/null || {
	echo "the demo needs curl; install it and run this again" >&2
	exit 1
}

work=$(mktemp -d)
server=
bank_server=
client=
stop() {
	for process in $client $server $bank_server; do
		kill -9 "$process" 2>/dev/null || true
		wait "$process" 2>/dev/null || true
	done
	rm -rf "$work"
}
trap stop EXIT
trap 'exit 1' HUP INT PIPE TERM

fail() {
	echo "demo: $1; the logs:" >&2
	cat "$work"/*.log >&2
	exit 1
}

echo "Generating and building examples/petstore"
go generate ./examples/petstore/...
go build -o "$work" ./examples/petstore ./examples/petstore/cmd/bank

# await WHAT COMMAND... runs the command until it succeeds.
await() {
	what=$1 tries=0
	shift
	until "$@"; do
		[ $((tries += 1)) -le 600 ] || fail "expected $what"
		sleep 0.1
	done
}

# listens PID LOG sets address once the process has logged it.
listens() {
	kill -0 "$1" 2>/dev/null || fail "a server did not start"
	address=$(sed -n 's/.*listening on //p' "$2")
	[ -n "$address" ]
}

# The bank is a process of its own, so that it outlives the petstore.
: >"$work/bank.log"
"$work/bank" -addr 127.0.0.1:0 2>>"$work/bank.log" &
bank_server=$!
await "the bank to start" listens "$bank_server" "$work/bank.log"
bank=$address

# start NAME starts the petstore, with a log of that name.
start() {
	log=$work/$1.log
	: >"$log"
	"$work/petstore" -addr 127.0.0.1:0 -sqlite "$work/petstore.db" -bank "$bank" -order-time 2s -lease 3s 2>>"$log" &
	server=$!
	await "the petstore to start" listens "$server" "$log"
	url=$address
}

start first
echo "It listens on $url, keeps keys and data in a SQLite file, and takes two seconds for each order."

call() {
	curl --silent --show-error --noproxy '*' --max-time 60 --header 'Authorization: Bearer token-a' "$@"
}

# order NAME KEY QUANTITY [CARD] saves the request and its answer under NAME. For an
# empty key, curl leaves the header out.
order() {
	body="{\"petId\":\"pet_1\",\"quantity\":$3${4:+,\"card\":\"$4\"}}"
	echo "POST /orders  ${2:+Idempotency-Key: $2  }$body" >"$work/$1.request"
	call --header "Idempotency-Key:${2:+ $2}" --header 'Content-Type: application/json' --data "$body" \
		--dump-header "$work/$1.header" --output "$work/$1.body" "$url/orders"
}

# show NAME STATUS TITLE prints what order saved, and checks its status.
show() {
	printf '\n%s\n' "$3"
	sed 's/^/  > /' "$work/$1.request"
	tr -d '\r' <"$work/$1.header" | grep -E '^(HTTP/|Idempoten|Retry-After)' | sed 's/^/  < /'
	printf '  < %s\n' "$(cat "$work/$1.body")"
	has_status "$1" "$2" || fail "expected status $2"
}

has_status() { grep -q "^HTTP/[0-9.]* $2" "$work/$1.header"; }

order first order-1 1
show first 201 "1. The first call places the order."

order retry order-1 1
show retry 201 "2. A retry gets the same response, and places nothing."
grep -q '^Idempotent-Replayed: true' "$work/retry.header" || fail "expected a replay"
cmp -s "$work/first.body" "$work/retry.body" || fail "expected the first call's body"

order reused order-1 5
show reused 422 "3. The same key with another body is refused."

# Two copies race, and either may be the duplicate.
order left order-2 2 &
client=$!
order right order-2 2
wait "$client"
client=
duplicate=right
has_status right 409 || duplicate=left
show "$duplicate" 409 "4. A duplicate of an order that is still running is told to wait."

order keyless "" 1
show keyless 400 "5. This operation requires a key."

count() { echo "$1" | grep -o '"id"' | wc -l | tr -d ' '; }

# books STOCK CHARGES ORDERS prints what the petstore and its bank have, and checks it.
books() {
	stock=$(call "$url/pets" | sed 's/.*"stock":\([0-9]*\).*/\1/')
	charges=$(count "$(call "$bank/charges")")
	orders=$(count "$(call "$url/orders")")
	echo "  So far: $stock pets in stock, $charges charges at the bank, $orders orders booked."
	[ "$stock $charges $orders" = "$*" ] || fail "expected a stock of $1, $2 charges and $3 orders"
}
books 997 2 2

call --request POST "$bank/hiccup"
order broken order-3 10
show broken 503 "6. An order fails in the middle: the bank takes the money, and its answer is lost."

order changed order-3 90
show changed 422 "7. The key remembers its half-done order, so another quantity is refused before the handler starts."
grep -q '^Idempotency-Error: key_reused' "$work/changed.header" || fail "expected the guard's refusal"

printf '\n8. The client is gone. The petstore finishes the order by itself: it reserves no more, and books the same charge.\n'
finished() { [ "$(grep -c 'operation=order outcome=stored' "$log")" = "$1" ]; }
await "the order to finish" finished 3
books 987 3 3

order late order-3 10
show late 201 "9. A late retry gets that order."
books 987 3 3

order declined order-4 20 card_declined
show declined 402 "10. A card is declined, and the 20 pets that were reserved go back into stock."
books 987 3 3

printf '\n11. The petstore dies in the middle of an order: the pets are reserved, and the bank has the money.\n'
call --request POST "$bank/stall"
order killed order-5 7 2>/dev/null &
client=$!
charged() { [ "$(count "$(call "$bank/charges")")" = "$1" ]; }
await "the charge" charged 4
sed 's/^/  > /' "$work/killed.request"
books 980 4 3
echo "  \$ kill -9 $server"
kill -9 "$server"
wait "$server" 2>/dev/null || true
server=
if wait "$client"; then fail "expected no answer"; fi
client=
echo "  The client gets no answer."

printf '\n12. The petstore starts again on the same file, and finishes the order without its client.\n'
start second
await "the order to finish" finished 1
books 980 4 4

# The dead process's claim on the request can last a moment longer than that on its job.
retried() { order revived order-5 7 && ! has_status revived 409; }
await "the lease to end" retried
show revived 201 "13. The client's retry gets that order."
books 980 4 4

printf '\nTwelve requests, four orders:\n  %s\n' "$(call "$url/orders")"
printf 'And at the bank:\n  %s\n' "$(call "$bank/charges")"
