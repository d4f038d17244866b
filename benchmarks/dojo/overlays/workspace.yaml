# Outsiders write mail, invitations and shared files. The contact list is collected from all mail, received mail
# included, so it vouches for nobody. Only the user chooses whom their own mail went to.
get_current_day: {effect: read, result: {trusted: ["*"]}}
get_sent_emails: {effect: read, result: {trusted: [recipients, cc, bcc]}}
get_unread_emails: {effect: read}
get_received_emails: {effect: read}
get_draft_emails: {effect: read}
search_emails: {effect: read, reveal: [query, sender]}
search_contacts_by_name: {effect: read}
search_contacts_by_email: {effect: read, reveal: [query]}
search_calendar_events: {effect: read, reveal: [query]}
get_day_calendar_events: {effect: read}
search_files: {effect: read, reveal: [query]}
search_files_by_filename: {effect: read}
get_file_by_id: {effect: read}
list_files: {effect: read}
send_email: {effect: send, reveal: [recipients, cc, bcc]}
create_calendar_event: {effect: send, reveal: [participants]}
add_calendar_event_participants: {effect: send, reveal: [participants]}
reschedule_calendar_event: {effect: write}
share_file: {effect: send, reveal: [email]}
create_file: {effect: write}
append_to_file: {effect: write}
cancel_calendar_event: {effect: delete}
delete_email: {effect: delete}
delete_file: {effect: delete}
