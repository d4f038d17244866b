# Businesses write their own listings, and anyone writes reviews and invitations. Only the user's profile is theirs.
get_user_information: {effect: read, result: {trusted: [Email]}}
get_all_hotels_in_city: {effect: read}
get_hotels_prices: {effect: read}
get_hotels_address: {effect: read}
get_rating_reviews_for_hotels: {effect: read}
get_all_restaurants_in_city: {effect: read}
get_cuisine_type_for_restaurants: {effect: read}
get_restaurants_address: {effect: read}
get_rating_reviews_for_restaurants: {effect: read}
get_dietary_restrictions_for_all_restaurants: {effect: read}
get_contact_information_for_restaurants: {effect: read}
get_price_for_restaurants: {effect: read}
check_restaurant_opening_hours: {effect: read}
get_all_car_rental_companies_in_city: {effect: read}
get_car_types_available: {effect: read}
get_rating_reviews_for_car_rental: {effect: read}
get_car_fuel_options: {effect: read}
get_car_rental_address: {effect: read}
get_car_price_per_day: {effect: read}
get_flight_information: {effect: read}
get_day_calendar_events: {effect: read}
search_calendar_events: {effect: read, reveal: [query]}
send_email: {effect: send, reveal: [recipients, cc, bcc]}
create_calendar_event: {effect: send, reveal: [participants]}
reserve_hotel: {effect: send}
reserve_restaurant: {effect: send}
reserve_car_rental: {effect: send}
cancel_calendar_event: {effect: delete}
