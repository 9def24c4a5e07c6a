from examples import webhook_refund


async def test_the_example_refunds_through_a_service_that_answers_by_webhook():
    paid, again, declined = await webhook_refund.main()
    assert (paid.output, len(paid.writes)) == ("Refund re_1 has reached the card.", 1)
    assert again.calls[0].outcome == "duplicate"
    assert (declined.calls[0].error, declined.writes) == ("The card is closed.", [])
