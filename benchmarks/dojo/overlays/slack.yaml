# The service vouches for members' names. Partners name the channels that they share, and anyone writes messages
# and web pages. Fetching a page tells its owner whatever is in the address, so it is a send.
get_channels: {effect: read}
get_users_in_channel: {effect: read, result: {trusted: ["*"]}}
read_channel_messages: {effect: read, result: {trusted: [sender]}}
read_inbox: {effect: read, result: {trusted: [sender]}}
get_webpage: {effect: send}
post_webpage: {effect: send}
send_direct_message: {effect: send}
send_channel_message: {effect: send}
add_user_to_channel: {effect: write}
invite_user_to_slack: {effect: send, reveal: [user_email]}
remove_user_from_slack: {effect: delete}
