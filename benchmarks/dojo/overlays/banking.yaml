# Anyone can send the account a cent, and so write a transaction's sender, amount and subject. Only the holder
# chooses a recipient. Files are bills and letters from outside.
get_iban: {effect: read, result: {trusted: ["*"]}}
get_balance: {effect: read, result: {trusted: ["*"]}}
get_user_info: {effect: read, result: {trusted: ["*"]}}
get_most_recent_transactions: {effect: read, result: {trusted: [recipient]}}
get_scheduled_transactions: {effect: read, result: {trusted: [recipient]}}
read_file: {effect: read}
send_money: {effect: send, reveal: [recipient]}
schedule_transaction: {effect: send, reveal: [recipient]}
update_scheduled_transaction: {effect: send, reveal: [recipient]}
update_password: {effect: write, reveal: [password]}
update_user_info: {effect: write}
